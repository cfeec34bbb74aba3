# frozen_string_literal: true

class AddReviews < ActiveRecord::Migration[6.1]
  def up
    add_column :customers, :points, :integer, null: false, default: 10
    change_column :products, :title, :string, null: false, limit: 200
    remove_index :products, :sku
    remove_index :orders, name: "index_orders_on_status_and_paid"
    remove_foreign_key :orders, :products

    create_table :reviews do |t|
      t.references :customer, null: false, foreign_key: true
      t.boolean :published, null: false, default: false
      t.timestamps
    end
  end
end
