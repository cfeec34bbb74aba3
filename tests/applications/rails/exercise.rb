# frozen_string_literal: true

require_relative "checks"

# The shop's own reads and writes, on a seeded database. What it writes stays, under new names each time.
module Exercise
  extend Checks

  module_function

  def run(highest_order)
    # First, because even a refused insert moves a counter.
    new_rows_get_new_ids_and_defaults(highest_order)
    customers_are_found
    products_are_found
    constraints_hold
    stale_writes_are_refused
    relations_change
  end

  def new_product
    Product.create!(sku: SecureRandom.hex(8), title: "New")
  end

  def new_rows_get_new_ids_and_defaults(highest_order)
    # ActiveRecord reads these from the catalog.
    check_equal Order.new.values_at(:quantity, :status, :paid), [1, "new", false]
    check_equal Customer.new.active, true

    customer = Rows.new_customer(profile: { tags: ["\u{1f30a}"] }, joined_at: Rows::OPENED)
    order = customer.orders.create!(product: new_product)
    check_above order.id, highest_order
    check_above order.product_id, Rows::HIGHEST_PRODUCT

    stored = Order.find(order.id)
    check_equal stored.values_at(:quantity, :status, :paid, :created_at), [1, "new", false, order.created_at]
    check_equal stored.product.values_at(:price, :stock, :lock_version), [BigDecimal("0.5"), 5, 0]
    check_equal stored.customer.values_at(:active, :profile, :joined_at),
                [true, { "tags" => ["\u{1f30a}"] }, Rows::OPENED]
  end

  def customers_are_found
    seeded = Customer.where("email LIKE 'user%'").order(:joined_at)
    postgres = Customer.connection.adapter_name == "PostgreSQL"
    tier = postgres ? "profile ->> 'tier'" : "json_unquote(json_extract(profile, '$.tier'))"
    check_equal seeded.where(Customer.arel_table[:name].matches("%SEEDED user 2%")).ids, [2, 20]
    check_equal seeded.where(active: false).ids, [5, 10, 15, 20]
    check_equal seeded.where("#{tier} = ?", "gold").ids, [7, 14]
    check_equal seeded.where(joined_at: Rows::OPENED + 12 * 86_400).ids, [12]
    check_equal seeded.where(id: Order.where(paid: true, quantity: 16..).select(:customer_id)).ids, [16, 18]
    check_equal seeded.find(9).referrer.referrer.profile["more"], [1.5, nil, true, { "\u00e9" => '"' }]
  end

  def products_are_found
    seeded = Product.where("sku LIKE 'SKU-%'").order(:id)
    check_equal seeded.where(starts_at: "02:30:15").ids, [2]
    check_equal seeded.where(released_on: Date.new(2024, 2, 26)..).ids, [9, 10]
    check_equal seeded.where(description: "").ids, [1]
    check_equal seeded.joins(:tags).where(tags: { name: "tag3" }).ids, [3, 7]
    check_equal seeded.sum(:price), BigDecimal("547.25")
  end

  def constraints_hold
    product = Product.find_by!(sku: "SKU-1")
    check_refused(ActiveRecord::RecordNotUnique) { Rows.new_customer(email: "user1@example.com") }
    check_refused(ActiveRecord::RecordNotUnique) { product.tags << product.tags.first }
    check_refused(ActiveRecord::InvalidForeignKey) { Order.create!(customer_id: -1, product: product) }
    check_refused(ActiveRecord::InvalidForeignKey) { product.delete }
    check_refused(ActiveRecord::NotNullViolation) { Rows.new_customer(name: nil) }
    check_refused(ActiveRecord::ValueTooLong) { Rows.new_customer(name: "x" * 81) }
  end

  def stale_writes_are_refused
    product, stale = Array.new(2) { Product.find_by!(sku: "SKU-2") }
    product.update!(stock: product.stock + 1)
    check_refused(ActiveRecord::StaleObjectError) { stale.update!(stock: 0) }
  end

  def relations_change
    referrer = Rows.new_customer
    referred = Rows.new_customer(referrer: referrer)
    product = new_product
    order = referrer.orders.create!(product: product)
    # The models have no callbacks, so the foreign keys do this.
    referrer.destroy!
    check_equal Order.exists?(order.id), false
    check_equal referred.reload.referrer_id, nil

    first, second, third = Array.new(3) { Tag.create!(name: SecureRandom.hex(8)) }
    product.tags << first << second
    product.tags = [second, third]
    third.destroy!
    check_equal product.reload.tags.to_a, [second]
  end
end
