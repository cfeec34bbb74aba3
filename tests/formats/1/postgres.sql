-- A PostgreSQL target of shop.sql on MySQL. `orders` has a parked row, a tombstone, and an offset with an open
-- transaction. The process that was backfilling `events` was killed. A pass over `events` and a comparison of `tags`
-- are under way.

CREATE TABLE _rowtide_workers (pipeline VARCHAR(64) NOT NULL, id VARCHAR(32) NOT NULL, role VARCHAR(16) NOT NULL,
  process VARCHAR(200) NOT NULL, expires_at BIGINT NOT NULL, renewals BIGINT NOT NULL DEFAULT 0,
  backing_off VARCHAR(200), PRIMARY KEY (pipeline, id));
INSERT INTO _rowtide_workers VALUES
  ('default', '066381de55c592a29e7e59', '"backfill"', '00000000-0000-4000-8000-000000000000 pid:[4026531836] 1000 77',
   1749996005000000, 6, NULL);

CREATE TABLE _rowtide_tables (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, owner VARCHAR(32),
  fence BIGINT NOT NULL DEFAULT 0, revision BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
  requested BIGINT NOT NULL DEFAULT 0, requested_thorough BIGINT NOT NULL DEFAULT 0, state TEXT NOT NULL,
  PRIMARY KEY (pipeline, table_name));
INSERT INTO _rowtide_tables VALUES
  ('default', '${schema}.events', '066381de55c592a29e7e59', 1, 0, 4, 0, 0, '{
    "binding":{"fingerprint":{"source":"${source}","target":"events","key":["id"],"cursor":"updated_at",
        "cursor_reading":null,"filter":null,"soft_delete":null,"version_column":null,"constants":[]},
        "source_table":"","target_table":"3def162474dfdfa48aace4973543fa99","target_definition":"bd64b8c43f4c5c3e"},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"int","nullable":false,"id":null,
        "sql":null,"target":"id","target_type":null,"misfit":"park"},
      {"name":"updated_at","kind":{"timestamp":{"precision":6,"zoned":true}},"declared":"timestamp(6)",
        "nullable":false,"id":null,"sql":null,"target":"updated_at","target_type":null,"misfit":"park"}],
    "offset":{"polled":{"sample":{"time":1749996000000000,"open":[],"tracked":true},
        "pass":{"to":{"time":1749996001000000,"open":[],"tracked":true},
        "remaining":[{"from":{"after_row":["2025-06-15 14:00:00",["5"]]},
        "to":{"including":"2025-06-15 14:00:02"}}]}}},
    "last_version":0,"others_until":1749996004000000,"backfill":{"copying":{"id":1749996002000000,"rows":5}},
    "witnesses":[],"witnessed_at":0,"swept_at":1749996000000000,"compared_at":1749996000000000,
    "comparison_due":false,"comparison":null,"foreign_rows":0,"served":0,
    "tally":{"read":1,"written":1,"stale":0,"deleted":0,"rejected":0,"retried":0},
    "last_commit":1749996003000000,"last_error":null,"stopped":false}'),
  ('default', '${schema}.orders', '066381de49812f43aab736', 2, 0, 8, 0, 0, '{
    "binding":{"fingerprint":{"source":"${source}","target":"orders","key":["id"],"cursor":"updated_at",
        "cursor_reading":null,"filter":null,"soft_delete":null,"version_column":null,"constants":[]},
        "source_table":"","target_table":"bba9e9be67abd35375a8656aebeaa7ac","target_definition":"6e97092f2e081900"},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"int","nullable":false,"id":null,
        "sql":null,"target":"id","target_type":null,"misfit":"park"},
      {"name":"note","kind":{"text":{"length":40,"padded":false}},
        "declared":"varchar(40) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci","nullable":true,"id":null,
        "sql":null,"target":"note","target_type":"varchar(8)","misfit":"park"},
      {"name":"updated_at","kind":{"timestamp":{"precision":6,"zoned":true}},"declared":"timestamp(6)",
        "nullable":false,"id":null,"sql":null,"target":"updated_at","target_type":null,"misfit":"park"}],
    "offset":{"polled":{"sample":{"time":1749992400000000,"open":[{"id":"thread 134 event 7",
        "bound":1749988800000000}],"tracked":true},"pass":null}},
    "last_version":0,"others_until":1749992403000000,"backfill":"done","witnesses":[["1"],["2"]],"witnessed_at":3,
    "swept_at":1749992402000000,"compared_at":1749988795000000,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":0,
    "tally":{"read":4,"written":3,"stale":0,"deleted":1,"rejected":1,"retried":0},
    "last_commit":1749992403000000,"last_error":null,"stopped":false}'),
  ('default', '${schema}.tags', '066381de49812f43aab736', 2, 0, 8, 0, 0, '{
    "binding":{"fingerprint":{"source":"${source}","target":"tags","key":["name"],"cursor":null,
        "cursor_reading":null,"filter":null,"soft_delete":null,"version_column":null,"constants":[]},
        "source_table":"","target_table":"46caf2afdcded2a1cbf6877fe72f94bb","target_definition":"b1532c1193a208b0"},
    "columns":[{"name":"name","kind":{"text":{"length":20,"padded":false}},
        "declared":"varchar(20) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci","nullable":false,"id":null,
        "sql":null,"target":"name","target_type":null,"misfit":"park"}],
    "offset":null,"last_version":0,"others_until":null,"backfill":"done","witnesses":[["new"],["old"]],
    "witnessed_at":2,"swept_at":1749992401000000,"compared_at":1749992401000000,"comparison_due":false,
    "comparison":{"todo":[{"digest":{"range":{"after":["new"],"through":null},"rows":4000,"misses":null}},
        {"target_keys":{"after":null,"through":["new"]}},{"source_rows":{"after":null,"through":["new"]}}],
        "target_rows":0,"extra_rows":0,"foreign_rows":0},
    "foreign_rows":0,"served":0,
    "tally":{"read":2,"written":2,"stale":0,"deleted":0,"rejected":0,"retried":0},
    "last_commit":1749988794000000,"last_error":null,"stopped":false}');

CREATE TABLE _rowtide_ranges (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, number INTEGER NOT NULL,
  backfill BIGINT NOT NULL, owner VARCHAR(32), fence BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
  copied BIGINT NOT NULL DEFAULT 0, remaining TEXT, PRIMARY KEY (pipeline, table_name, number));
INSERT INTO _rowtide_ranges VALUES
  ('default', '${schema}.events', 0, 1749996002000000, '066381de55c592a29e7e59', 1, 1, 1,
   '{"after":["1"],"through":["5"]}'),
  ('default', '${schema}.orders', 0, 1749988796000000, '066381de312aa9fb87c19b', 1, 1, 4, NULL),
  ('default', '${schema}.tags', 0, 1749988793000000, '066381de312aa9fb87c19b', 1, 1, 2, NULL);

CREATE TABLE _rowtide_checkpoints (pipeline VARCHAR(64) NOT NULL, id BIGINT NOT NULL, table_name VARCHAR(300) NOT NULL,
  sample TEXT NOT NULL, PRIMARY KEY (pipeline, id, table_name));
INSERT INTO _rowtide_checkpoints VALUES
  ('default', 1, '${schema}.orders', '{"time":1749988800000000,"open":[],"tracked":true}'),
  ('default', 2, '${schema}.orders',
   '{"time":1749992400000000,"open":[{"id":"thread 134 event 7","bound":1749988800000000}],"tracked":true}');

CREATE TABLE _rowtide_errors (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL,
  key_id VARCHAR(32) NOT NULL, row_key TEXT NOT NULL, version BIGINT NOT NULL, column_name TEXT, reason TEXT NOT NULL,
  waits SMALLINT NOT NULL, first_seen BIGINT NOT NULL, last_seen BIGINT NOT NULL, attempts BIGINT NOT NULL,
  message_partition INTEGER, message_offset BIGINT, message TEXT, PRIMARY KEY (pipeline, table_name, key_id));
INSERT INTO _rowtide_errors VALUES
  ('default', '${schema}.orders', '8cb9a0f32d0ec84994055c186b6ada85', '["4"]', 1749988797000000, 'note',
   'the text is too long, with 15 characters in 15 bytes (the target column is character varying(8)). Mend the value, or give the column another `type` or a `misfit` rule',
   0, 1749988798000000, 1749988799000000, 1, NULL, NULL, NULL);

CREATE TABLE _rowtide_pipelines (pipeline VARCHAR(64) NOT NULL, format INTEGER NOT NULL, state TEXT NOT NULL,
  PRIMARY KEY (pipeline));
INSERT INTO _rowtide_pipelines VALUES
  ('default', 1, '{"id":"eae5d6e934508b8d","sealed_at":null,"paused":false,"default_schema":"${schema}"}');

CREATE TABLE _rowtide_tombstones (target_id VARCHAR(16) NOT NULL, key_id VARCHAR(32) NOT NULL, version BIGINT NOT NULL,
  PRIMARY KEY (target_id, key_id), UNIQUE (target_id, version, key_id));
INSERT INTO _rowtide_tombstones VALUES
  ('917d6fef55cfe538', 'd1b15c0ffdc0145696fdb358fdc24d1a', 1749992403000000);

CREATE TABLE _rowtide_targets (id VARCHAR(16) NOT NULL, table_name VARCHAR(300) NOT NULL, pipeline VARCHAR(64) NOT NULL,
  source_table VARCHAR(300) NOT NULL, instance VARCHAR(32) NOT NULL, origin VARCHAR(16) NOT NULL,
  newest_tombstone BIGINT NOT NULL, purged_below BIGINT NOT NULL, sealed SMALLINT NOT NULL, PRIMARY KEY (id));
INSERT INTO _rowtide_targets VALUES
  ('5ed37c14264f1717', 'events', 'default', '${schema}.events', '3def162474dfdfa48aace4973543fa99', 'created', 0, 0, 0),
  ('917d6fef55cfe538', 'orders', 'default', '${schema}.orders', 'bba9e9be67abd35375a8656aebeaa7ac', 'created',
   1749992403000000, 0, 0),
  ('c9c3d4a80df86c92', 'tags', 'default', '${schema}.tags', '46caf2afdcded2a1cbf6877fe72f94bb', 'created', 0, 0, 0);

CREATE TABLE events (id integer NOT NULL, updated_at timestamp(6) with time zone NOT NULL,
  _rowtide_version bigint NOT NULL DEFAULT 0, PRIMARY KEY (id));
INSERT INTO events VALUES
  (1, '2025-06-01 00:00+00', 1749996003000000),
  (2, '2025-06-02 00:00+00', 1749996004000000);

CREATE TABLE orders (id integer NOT NULL, note varchar(8) NULL, updated_at timestamp(6) with time zone NOT NULL,
  _rowtide_version bigint NOT NULL DEFAULT 0, PRIMARY KEY (id));
INSERT INTO orders VALUES
  (1, 'first', '2025-06-01 00:00+00', 1749988797000000),
  (2, NULL, '2025-06-02 00:00+00', 1749988797000000);
CREATE INDEX orders_cursor_aa0bdc ON orders (updated_at, id);

CREATE TABLE tags (name character varying(20) NOT NULL, _rowtide_version bigint NOT NULL DEFAULT 0, PRIMARY KEY (name));
INSERT INTO tags VALUES
  ('new', 1749988794000000),
  ('old', 1749988794000000);
