# frozen_string_literal: true

# Runs one of the shop's commands, which scripts/applications describes.

require "active_record"

url = ENV.fetch("DATABASE_URL").sub(/\A(mysql|mariadb):/, "mysql2:")
# The encodings of the database.yml that Rails generates.
ActiveRecord::Base.establish_connection(url: url, encoding: url.start_with?("mysql2:") ? "utf8mb4" : "unicode")
ActiveRecord::Migration.verbose = false

require_relative "models"
require_relative "rows"
require_relative "exercise"
require_relative "releases"

case ARGV
in ["migrate"] then Releases.migrate
in ["seed"] then Rows.seed
in ["write"] then Rows.write
in ["dump"] then Rows.dump
in ["exercise", highest_id] then Exercise.run(Integer(highest_id))
in ["migrate-later"] then Releases.migrate_later
else abort "unknown command; see scripts/applications"
end
