-- The source of the topic `kinds`, on PostgreSQL. Row 1 was sent in binary and row 2 as JSON.
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE kinds (
    id int PRIMARY KEY, flag boolean, price numeric(6, 2), single real, ratio float8, code char(3), raw bytea,
    token uuid, day date, hour time(3), span interval, bits bit(3), at timestamptz, doc jsonb, list int[], mood mood);
CREATE INDEX kinds_day ON kinds (day);
INSERT INTO kinds
SELECT id, true, 12.5, 0.1, 1e-5, 'é', '\x00ff', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '2024-02-29', '23:59:59.25',
    '100 hours', '101', '2025-06-01 12:00:00.5+00', '{"n": 1}', '{1,NULL}', 'glad'
FROM generate_series(1, 2) id;
