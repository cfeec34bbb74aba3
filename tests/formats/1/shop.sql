-- The source when the other files were stored, for PostgreSQL or MySQL. Order 3 had been deleted.
CREATE TABLE orders (id int PRIMARY KEY, note varchar(40), updated_at timestamp(6) NOT NULL);
CREATE INDEX orders_cursor ON orders (updated_at, id);
INSERT INTO orders VALUES (1, 'first', '2025-06-01'), (2, NULL, '2025-06-02'), (4, 'too long to fit', '2025-06-04');

CREATE TABLE events (id int PRIMARY KEY, updated_at timestamp(6) NOT NULL);
CREATE INDEX events_cursor ON events (updated_at, id);
INSERT INTO events VALUES (1, '2025-06-01'), (2, '2025-06-02'), (3, '2025-06-03'), (4, '2025-06-04'), (5, '2025-06-05');

CREATE TABLE tags (name varchar(20) PRIMARY KEY);
INSERT INTO tags VALUES ('new'), ('old');
