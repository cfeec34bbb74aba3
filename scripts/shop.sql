-- A small generated shop, for the demo.
CREATE TABLE customers (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  name text NOT NULL,
  email varchar(120) NOT NULL,
  updated_at timestamptz NOT NULL DEFAULT now());

CREATE TABLE products (
  sku varchar(16) PRIMARY KEY,
  title text NOT NULL,
  price numeric(8,2) NOT NULL,
  stock integer NOT NULL,
  updated_at timestamptz NOT NULL DEFAULT now());

CREATE TABLE orders (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  customer_id integer NOT NULL REFERENCES customers,
  sku varchar(16) NOT NULL REFERENCES products,
  quantity smallint NOT NULL,
  status varchar(16) NOT NULL,
  updated_at timestamptz NOT NULL DEFAULT now());

INSERT INTO customers (name, email, updated_at)
SELECT (ARRAY['Ada', 'Björn', 'Chloé', 'Dmitri', '恵美'])[n % 5 + 1] || ' ' || n, 'customer' || n || '@example.com',
  now() - n * interval '1 hour'
FROM generate_series(1, 5000) n;

INSERT INTO products
SELECT 'SKU-' || n, (ARRAY['Oar', 'Rope', 'Anchor', 'Lantern'])[n % 4 + 1] || ' no. ' || n, n * 137 % 20000 / 100.0 + 1,
  1000, now() - n * interval '1 day'
FROM generate_series(1, 200) n;

INSERT INTO orders (customer_id, sku, quantity, status, updated_at)
SELECT n * 31 % 5000 + 1, 'SKU-' || n % 200 + 1, n % 4 + 1, (ARRAY['placed', 'paid', 'shipped'])[n % 3 + 1],
  now() - n * interval '1 minute'
FROM generate_series(1, 100000) n;

CREATE INDEX ON customers (updated_at, id);
CREATE INDEX ON products (updated_at, sku);
CREATE INDEX ON orders (updated_at, id);
ANALYZE;

-- Takes a new order and ships an old one, about twenty times a second, each time in its own transaction.
CREATE PROCEDURE trade(duration interval) LANGUAGE plpgsql AS $$
DECLARE
  closing timestamptz := clock_timestamp() + duration;
  product text;
  shipment bigint;
BEGIN
  WHILE clock_timestamp() < closing LOOP
    product := 'SKU-' || floor(random() * 200) + 1;
    shipment := floor(random() * 100000) + 1;
    INSERT INTO orders (customer_id, sku, quantity, status) VALUES (floor(random() * 5000) + 1, product, 1, 'placed');
    UPDATE products SET stock = stock - 1, updated_at = now() WHERE sku = product;
    UPDATE orders SET status = 'shipped', updated_at = now() WHERE id = shipment;
    PERFORM pg_sleep(0.05);
    COMMIT;
  END LOOP;
END $$;
