-- A MySQL target of shop.sql on PostgreSQL. `orders` has a parked row, a tombstone, and an offset with an open
-- transaction. The process that was backfilling `events` was killed. A pass over `events` and a comparison of `tags`
-- are under way.

CREATE TABLE _rowtide_workers (pipeline VARCHAR(64) NOT NULL, id VARCHAR(32) NOT NULL, role VARCHAR(16) NOT NULL,
  process VARCHAR(200) NOT NULL, expires_at BIGINT NOT NULL, renewals BIGINT NOT NULL DEFAULT 0,
  backing_off VARCHAR(200), PRIMARY KEY (pipeline, id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_workers VALUES
  ('default', '066381dddbe89c48a956f9', '"backfill"', '00000000-0000-4000-8000-000000000000 pid:[4026531836] 1000 77',
   1749996005000000, 6, NULL);

CREATE TABLE _rowtide_tables (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, owner VARCHAR(32),
  fence BIGINT NOT NULL DEFAULT 0, revision BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
  requested BIGINT NOT NULL DEFAULT 0, requested_thorough BIGINT NOT NULL DEFAULT 0, state LONGTEXT NOT NULL,
  PRIMARY KEY (pipeline, table_name)) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_tables VALUES
  ('default', 'public.events', '066381dddbe89c48a956f9', 1, 0, 5, 0, 0, '{
    "binding":{"fingerprint":{"source":"${source}","target":"events","key":["id"],"cursor":"updated_at",
        "cursor_reading":null,"filter":null,"soft_delete":null,"version_column":null,"constants":[]},
        "source_table":"${events}","target_table":"a49efff7a1b042e1c7100be4b2298de8",
        "target_definition":"9a7643513d90718c"},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,
        "id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},
      {"name":"updated_at","kind":{"timestamp":{"precision":6,"zoned":false}},
        "declared":"timestamp(6) without time zone","nullable":false,"id":2,"sql":null,"target":"updated_at",
        "target_type":null,"misfit":"park"}],
    "offset":{"polled":{"sample":{"time":1749996000000000,"open":[],"tracked":true},
        "pass":{"to":{"time":1749996001000000,"open":[],"tracked":true},
        "remaining":[{"from":{"after_row":["2025-06-15 14:00:00",["5"]]},
        "to":{"including":"2025-06-15 14:00:02"}}]}}},
    "last_version":0,"others_until":null,"backfill":{"copying":{"id":1749996002000000,"rows":5}},
    "witnesses":[["1"]],"witnessed_at":1,"swept_at":1749996000000000,"compared_at":1749996000000000,
    "comparison_due":false,"comparison":null,"foreign_rows":0,"served":0,
    "tally":{"read":2,"written":2,"stale":0,"deleted":0,"rejected":0,"retried":0},
    "last_commit":1749996004000000,"last_error":null,"stopped":false}'),
  ('default', 'public.orders', '066381ddd0bb0699ddaa6c', 2, 0, 9, 0, 0, '{
    "binding":{"fingerprint":{"source":"${source}","target":"orders","key":["id"],"cursor":"updated_at",
        "cursor_reading":null,"filter":null,"soft_delete":null,"version_column":null,"constants":[]},
        "source_table":"${orders}","target_table":"68c2cd5455af6ee073048f68b968b96a",
        "target_definition":"f9813969e6c069cb"},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,
        "id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},
      {"name":"note","kind":{"text":{"length":40,"padded":false}},"declared":"character varying(40)",
        "nullable":true,"id":2,"sql":null,"target":"note","target_type":"varchar(8)","misfit":"park"},
      {"name":"updated_at","kind":{"timestamp":{"precision":6,"zoned":false}},
        "declared":"timestamp(6) without time zone","nullable":false,"id":3,"sql":null,"target":"updated_at",
        "target_type":null,"misfit":"park"}],
    "offset":{"polled":{"sample":{"time":1749992400000000,"open":[{"id":"1749980000 24026 9/2",
        "bound":1749988800000000}],"tracked":true},"pass":null}},
    "last_version":0,"others_until":null,"backfill":"done","witnesses":[["1"],["2"]],"witnessed_at":3,
    "swept_at":1749992402000000,"compared_at":1749988794000000,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":0,
    "tally":{"read":4,"written":3,"stale":0,"deleted":1,"rejected":1,"retried":0},
    "last_commit":1749992403000000,"last_error":null,"stopped":false}'),
  ('default', 'public.tags', '066381ddd0bb0699ddaa6c', 2, 0, 8, 0, 0, '{
    "binding":{"fingerprint":{"source":"${source}","target":"tags","key":["name"],"cursor":null,
        "cursor_reading":null,"filter":null,"soft_delete":null,"version_column":null,"constants":[]},
        "source_table":"${tags}","target_table":"922930123e9c91e838bdc9301ad3e9b8",
        "target_definition":"557f1d72098642fa"},
    "columns":[{"name":"name","kind":{"text":{"length":20,"padded":false}},"declared":"character varying(20)",
        "nullable":false,"id":1,"sql":null,"target":"name","target_type":null,"misfit":"park"}],
    "offset":null,"last_version":0,"others_until":null,"backfill":"done","witnesses":[["new"],["old"]],
    "witnessed_at":2,"swept_at":1749992401000000,"compared_at":1749992401000000,"comparison_due":false,
    "comparison":{"todo":[{"digest":{"range":{"after":["new"],"through":null},"rows":4000,"misses":null}},
        {"target_keys":{"after":null,"through":["new"]}},{"source_rows":{"after":null,"through":["new"]}}],
        "target_rows":0,"extra_rows":0,"foreign_rows":0},
    "foreign_rows":0,"served":0,
    "tally":{"read":2,"written":2,"stale":0,"deleted":0,"rejected":0,"retried":0},
    "last_commit":1749988797000000,"last_error":null,"stopped":false}');

CREATE TABLE _rowtide_ranges (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, number INTEGER NOT NULL,
  backfill BIGINT NOT NULL, owner VARCHAR(32), fence BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
  copied BIGINT NOT NULL DEFAULT 0, remaining LONGTEXT, PRIMARY KEY (pipeline, table_name, number))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_ranges VALUES
  ('default', 'public.events', 0, 1749996002000000, '066381dddbe89c48a956f9', 1, 1, 1,
   '{"after":["1"],"through":["5"]}'),
  ('default', 'public.orders', 0, 1749988796000000, '066381ddb5dda999454008', 1, 1, 4, NULL),
  ('default', 'public.tags', 0, 1749988795000000, '066381ddb5dda999454008', 1, 1, 2, NULL);

CREATE TABLE _rowtide_checkpoints (pipeline VARCHAR(64) NOT NULL, id BIGINT NOT NULL, table_name VARCHAR(300) NOT NULL,
  sample LONGTEXT NOT NULL, PRIMARY KEY (pipeline, id, table_name))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_checkpoints VALUES
  ('default', 1, 'public.orders', '{"time":1749988800000000,"open":[],"tracked":true}'),
  ('default', 2, 'public.orders',
   '{"time":1749992400000000,"open":[{"id":"1749980000 24026 9/2","bound":1749988800000000}],"tracked":true}');

CREATE TABLE _rowtide_errors (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL,
  key_id VARCHAR(32) NOT NULL, row_key LONGTEXT NOT NULL, version BIGINT NOT NULL, column_name LONGTEXT,
  reason LONGTEXT NOT NULL, waits SMALLINT NOT NULL, first_seen BIGINT NOT NULL, last_seen BIGINT NOT NULL,
  attempts BIGINT NOT NULL, message_partition INTEGER, message_offset BIGINT, message LONGTEXT,
  PRIMARY KEY (pipeline, table_name, key_id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_errors VALUES
  ('default', 'public.orders', '8cb9a0f32d0ec84994055c186b6ada85', '["4"]', 1749988798000000, 'note',
   'the text is too long, with 15 characters in 15 bytes (the target column is varchar(8)). Mend the value, or give the column another `type` or a `misfit` rule',
   0, 1749988799000000, 1749988799000000, 1, NULL, NULL, NULL);

CREATE TABLE _rowtide_pipelines (pipeline VARCHAR(64) NOT NULL, format INTEGER NOT NULL, state LONGTEXT NOT NULL,
  PRIMARY KEY (pipeline)) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_pipelines VALUES
  ('default', 1, '{"id":"c11043a92a49de9d","sealed_at":null,"paused":false,"default_schema":"public"}');

CREATE TABLE _rowtide_tombstones (target_id VARCHAR(16) NOT NULL, key_id VARCHAR(32) NOT NULL, version BIGINT NOT NULL,
  PRIMARY KEY (target_id, key_id), UNIQUE (target_id, version, key_id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_tombstones VALUES
  ('917d6fef55cfe538', 'd1b15c0ffdc0145696fdb358fdc24d1a', 1749992403000000);

CREATE TABLE _rowtide_targets (id VARCHAR(16) NOT NULL, table_name VARCHAR(300) NOT NULL, pipeline VARCHAR(64) NOT NULL,
  source_table VARCHAR(300) NOT NULL, instance VARCHAR(32) NOT NULL, origin VARCHAR(16) NOT NULL,
  newest_tombstone BIGINT NOT NULL, purged_below BIGINT NOT NULL, sealed SMALLINT NOT NULL, PRIMARY KEY (id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_targets VALUES
  ('5ed37c14264f1717', 'events', 'default', 'public.events', 'a49efff7a1b042e1c7100be4b2298de8', 'created', 0, 0, 0),
  ('917d6fef55cfe538', 'orders', 'default', 'public.orders', '68c2cd5455af6ee073048f68b968b96a', 'created',
   1749992403000000, 0, 0),
  ('c9c3d4a80df86c92', 'tags', 'default', 'public.tags', '922930123e9c91e838bdc9301ad3e9b8', 'created', 0, 0, 0);

CREATE TABLE events (id int NOT NULL, updated_at datetime(6) NOT NULL,
  _rowtide_version bigint NOT NULL DEFAULT 0 /*!80023 INVISIBLE */, PRIMARY KEY (id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO events (id, updated_at, _rowtide_version) VALUES
  (1, '2025-06-01', 1749996003000000),
  (2, '2025-06-02', 1749996004000000);

CREATE TABLE orders (id int NOT NULL, note varchar(8) NULL, updated_at datetime(6) NOT NULL,
  _rowtide_version bigint NOT NULL DEFAULT 0 /*!80023 INVISIBLE */, PRIMARY KEY (id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO orders (id, note, updated_at, _rowtide_version) VALUES
  (1, 'first', '2025-06-01', 1749988798000000),
  (2, NULL, '2025-06-02', 1749988798000000);
CREATE INDEX orders_cursor ON orders (updated_at, id);

CREATE TABLE tags (name varchar(20) NOT NULL, _rowtide_version bigint NOT NULL DEFAULT 0 /*!80023 INVISIBLE */,
  PRIMARY KEY (name)) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO tags (name, _rowtide_version) VALUES
  ('new', 1749988797000000),
  ('old', 1749988797000000);
