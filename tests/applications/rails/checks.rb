# frozen_string_literal: true

# Assertions that show what they found.
module Checks
  def check_equal(found, expected)
    raise "expected #{expected.inspect}, found #{found.inspect}" unless found == expected
  end

  def check_above(found, bound)
    raise "expected more than #{bound}, found #{found}" unless found > bound
  end

  def check_refused(error)
    yield
  rescue error
    nil
  else
    raise "expected #{error}"
  end
end
