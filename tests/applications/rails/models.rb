# frozen_string_literal: true

class ApplicationRecord < ActiveRecord::Base
  self.abstract_class = true
end

class Customer < ApplicationRecord
  belongs_to :referrer, class_name: "Customer", optional: true
  has_many :orders
  # MariaDB's JSON is text. Elsewhere, the column's own type must do.
  attribute :profile, :json if connection.try(:mariadb?)
end

class Tag < ApplicationRecord
  has_and_belongs_to_many :products
end

class Product < ApplicationRecord
  has_and_belongs_to_many :tags
end

class Order < ApplicationRecord
  belongs_to :customer
  belongs_to :product
end

# Its table comes with the later migration.
class Review < ApplicationRecord
  belongs_to :customer
end
