# frozen_string_literal: true

require "securerandom"

# Making rows, and printing them.
module Rows
  OPENED = Time.utc(2024, 3, 31, 1, 30, 0, 123_456)
  # The highest id that `seed` gives a product. It deletes that row again.
  HIGHEST_PRODUCT = 12

  module_function

  def new_customer(**fields)
    Customer.create!(email: "#{SecureRandom.uuid}@example.com", name: "Guest", **fields)
  end

  def seed
    ApplicationRecord.transaction do
      tags = (1..5).map { |n| Tag.create!(name: "tag#{n}") }
      products = (1..HIGHEST_PRODUCT).map { |n| seed_product(n, tags.first(n % 4)) }
      (1..20).each do |n|
        customer = seed_customer(n)
        products[n % 9, 2].each { |product| customer.orders.create!(product: product, quantity: n, paid: n.even?) }
      end
      Order.last(2).each(&:destroy!)
      products.last(2).each(&:destroy!)
    end
  end

  def seed_product(n, tags)
    Product.create!(
      sku: "SKU-#{n}", title: "Guided Tour #{n}", price: BigDecimal("9.95") * n, tags: tags,
      description: "Caf\u00e9 \u{1f30a} 'quoted' back\\slash\nsecond line " * (n - 1),
      starts_at: ("#{n}:30:15" unless (n % 4).zero?), released_on: Date.new(2024, 2, 17 + n)
    )
  end

  def seed_customer(n)
    Customer.create!(
      email: "user#{n}@example.com", name: "Seeded User #{n}", active: n % 5 != 0, joined_at: OPENED + n * 86_400,
      profile: { tier: (n % 7).zero? ? "gold" : "basic", visits: n, more: [1.5, nil, true, { "\u00e9" => '"' }] },
      referrer: Customer.find_by(email: "user#{n / 2}@example.com")
    )
  end

  # Leaves alone the seeded values that `exercise` reads.
  def write
    stop = false
    trap("TERM") { stop = true }
    product = Product.find_by!(sku: "SKU-4")
    tag = Tag.find_by!(name: "tag5")
    guests = []
    (0..).each do |n|
      order = ApplicationRecord.transaction do
        guests << new_customer(profile: { round: n }, referrer: guests.last)
        guests.last.orders.create!(product: product)
      end
      order.update!(status: "paid", paid: true)
      product.update!(stock: product.stock + 1)
      product.tags = n.even? ? [tag] : []
      # The server deletes the order and clears the next guest's referrer, and changes no stamp.
      guests.shift.destroy! if n % 3 == 2
      warn "writing" if n.zero?
      break if stop

      sleep 0.25
    end
    # Only the counter remembers this id.
    puts guests.last.orders.create!(product: product).destroy!.id
  end

  def dump
    tables = %w[ar_internal_metadata schema_migrations products_tags]
    unmodelled = tables.map { |table| Class.new(ApplicationRecord) { self.table_name = table } }
    [Customer, Tag, Product, Order, *unmodelled].each do |model|
      # rowtide's columns stay until `rowtide remove`, and are not the application's data.
      rows = model.all.map { |row| row.attributes.reject { |name, _| name.start_with?("_rowtide_") } }
      puts rows.map { |row| "#{model.table_name} #{canonical(row)}" }.sort
    end
  end

  # Servers order JSON keys differently. `inspect` shows a value's type too.
  def canonical(value)
    case value
    when Hash then "{#{value.sort.map { |key, item| "#{key.dump}: #{canonical(item)}" }.join(", ")}}"
    when Array then "[#{value.map { |item| canonical(item) }.join(", ")}]"
    when String then value.dump
    else value.inspect
    end
  end
end
