# frozen_string_literal: true

require_relative "checks"

# The migrations of the first release, and of the next.
module Releases
  extend Checks

  FIRST = 20_240_101_000_000

  module_function

  def migrations
    ActiveRecord::Migrator.migrations_paths = [File.join(__dir__, "migrations")]
    # ActiveRecord 7.2 moved it to the pool.
    ApplicationRecord.connection_pool.try(:migration_context) || ApplicationRecord.connection.migration_context
  end

  def migrate
    migrations.migrate(FIRST)
  end

  def migrate_later
    migrations.migrate

    customer = Customer.find_by!(email: "user1@example.com")
    check_equal customer.points, 10
    check_equal Product.create!(sku: "SKU-1", title: "long " * 30).reload.title, "long " * 30
    check_equal Product.where(sku: "SKU-1").count, 2
    check_equal Order.connection.index_exists?(:orders, %i[status paid]), false
    check_equal customer.orders.create!(product_id: -1).reload.product, nil

    check_equal Review.create!(customer: customer).reload.values_at(:customer, :published), [customer, false]
    check_refused(ActiveRecord::InvalidForeignKey) { Review.create!(customer_id: -1) }
  end
end
