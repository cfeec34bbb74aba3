# frozen_string_literal: true

class CreateShop < ActiveRecord::Migration[6.1]
  def change
    create_table :customers do |t|
      t.string :email, null: false, index: { unique: true }
      t.string :name, null: false, limit: 80
      t.boolean :active, null: false, default: true
      t.json :profile
      t.references :referrer, foreign_key: { to_table: :customers, on_delete: :nullify }
      t.datetime :joined_at, precision: 6
      t.timestamps
    end

    create_table :tags do |t|
      t.string :name, null: false, index: { unique: true }
    end

    create_table :products do |t|
      t.string :sku, null: false, index: { unique: true }
      t.string :title, null: false, limit: 40
      t.text :description
      t.decimal :price, null: false, precision: 10, scale: 2, default: "0.5"
      t.integer :stock, null: false, default: 5
      t.time :starts_at
      t.date :released_on
      t.integer :lock_version, null: false, default: 0
      t.timestamps
    end

    create_join_table :products, :tags, column_options: { foreign_key: true } do |t|
      t.index %i[product_id tag_id], unique: true
    end

    create_table :orders do |t|
      t.references :customer, null: false, foreign_key: { on_delete: :cascade }
      t.references :product, null: false, foreign_key: true
      t.integer :quantity, null: false, default: 1
      t.string :status, null: false, default: "new"
      t.boolean :paid, null: false, default: false
      t.timestamps
      t.index %i[status paid]
    end
  end
end
