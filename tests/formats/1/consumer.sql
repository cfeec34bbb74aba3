-- A MySQL target that has consumed the topic `orders` of topics.txt. Order 4 is parked with its message.

CREATE TABLE _rowtide_workers (pipeline VARCHAR(64) NOT NULL, id VARCHAR(32) NOT NULL, role VARCHAR(16) NOT NULL,
  process VARCHAR(200) NOT NULL, expires_at BIGINT NOT NULL, renewals BIGINT NOT NULL DEFAULT 0,
  backing_off VARCHAR(200), PRIMARY KEY (pipeline, id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;

CREATE TABLE _rowtide_tables (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, owner VARCHAR(32),
  fence BIGINT NOT NULL DEFAULT 0, revision BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
  requested BIGINT NOT NULL DEFAULT 0, requested_thorough BIGINT NOT NULL DEFAULT 0, state LONGTEXT NOT NULL,
  PRIMARY KEY (pipeline, table_name)) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_tables VALUES
  ('default', '${prefix}.orders', '066381ded6c1569ebea9c3', 1, 5, 0, 0, 0, '{
    "binding":{"fingerprint":{"source":"${cluster}/${prefix}","target":"orders","key":["id"],"cursor":null,
        "cursor_reading":null,"filter":null,"soft_delete":null,"version_column":null,"constants":[]},
        "source_table":"7fade3cff254a25f937ca78982870eb8","target_table":"249fcd4a7ed92a170f0b31f0ab86bef4",
        "target_definition":"f9813969e6c069cb"},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,
        "id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},
      {"name":"note","kind":{"text":{"length":40,"padded":false}},"declared":"character varying(40)",
        "nullable":true,"id":2,"sql":null,"target":"note","target_type":"varchar(8)","misfit":"park"},
      {"name":"updated_at","kind":{"timestamp":{"precision":6,"zoned":false}},
        "declared":"timestamp(6) without time zone","nullable":false,"id":3,"sql":null,"target":"updated_at",
        "target_type":null,"misfit":"park"}],
    "source_columns":["id","note","updated_at"],
    "offset":{"logged":{"sample":{"time":1749996000000000,"open":[],"tracked":false,"positions":{"0":0,"1":5}},
        "times":{"0":1749996000000000,"1":1749996000000000},"epoch":1}},
    "last_version":0,"others_until":null,"backfill":"done","witnesses":[["1"],["2"]],"witnessed_at":0,
    "swept_at":null,"compared_at":null,"comparison_due":false,"comparison":null,"foreign_rows":0,"served":0,
    "tally":{"read":5,"written":2,"stale":2,"deleted":0,"rejected":1,"retried":0},
    "last_commit":1749992403000000,"last_error":null,"stopped":false}');

CREATE TABLE _rowtide_ranges (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, number INTEGER NOT NULL,
  backfill BIGINT NOT NULL, owner VARCHAR(32), fence BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
  copied BIGINT NOT NULL DEFAULT 0, remaining LONGTEXT, PRIMARY KEY (pipeline, table_name, number))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;

CREATE TABLE _rowtide_checkpoints (pipeline VARCHAR(64) NOT NULL, id BIGINT NOT NULL, table_name VARCHAR(300) NOT NULL,
  sample LONGTEXT NOT NULL, PRIMARY KEY (pipeline, id, table_name))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_checkpoints VALUES
  ('default', 1, '${prefix}.orders', '{"time":1749996000000000,"open":[],"tracked":false,"positions":{"0":0,"1":5}}');

CREATE TABLE _rowtide_errors (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL,
  key_id VARCHAR(32) NOT NULL, row_key LONGTEXT NOT NULL, version BIGINT NOT NULL, column_name LONGTEXT,
  reason LONGTEXT NOT NULL, waits SMALLINT NOT NULL, first_seen BIGINT NOT NULL, last_seen BIGINT NOT NULL,
  attempts BIGINT NOT NULL, message_partition INTEGER, message_offset BIGINT, message LONGTEXT,
  PRIMARY KEY (pipeline, table_name, key_id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_errors VALUES
  ('default', '${prefix}.orders', '8cb9a0f32d0ec84994055c186b6ada85', '["4"]', 1749988799000000, 'note',
   'the text is too long, with 15 characters in 15 bytes (the target column is varchar(8)). Mend the value, or give the column another `type` or a `misfit` rule',
   0, 1749992406000000, 1749992406000000, 1, 1, 3,
   'AerXtUdAdDXy/YBbcwk2bwwAAQEBNAEPdG9vIGxvbmcgdG8gZml0ARMyMDI1LTA2LTA0IDAwOjAwOjAw');

CREATE TABLE _rowtide_pipelines (pipeline VARCHAR(64) NOT NULL, format INTEGER NOT NULL, state LONGTEXT NOT NULL,
  PRIMARY KEY (pipeline)) ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_pipelines VALUES
  ('default', 1, '{"id":"a2e4daa2b3019dc3","sealed_at":null,"paused":false,"default_schema":"${prefix}"}');

CREATE TABLE _rowtide_tombstones (target_id VARCHAR(16) NOT NULL, key_id VARCHAR(32) NOT NULL, version BIGINT NOT NULL,
  PRIMARY KEY (target_id, key_id), UNIQUE (target_id, version, key_id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_tombstones VALUES
  ('917d6fef55cfe538', 'd1b15c0ffdc0145696fdb358fdc24d1a', 1749992402000000);

CREATE TABLE _rowtide_targets (id VARCHAR(16) NOT NULL, table_name VARCHAR(300) NOT NULL, pipeline VARCHAR(64) NOT NULL,
  source_table VARCHAR(300) NOT NULL, instance VARCHAR(32) NOT NULL, origin VARCHAR(16) NOT NULL,
  newest_tombstone BIGINT NOT NULL, purged_below BIGINT NOT NULL, sealed SMALLINT NOT NULL, PRIMARY KEY (id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO _rowtide_targets VALUES
  ('917d6fef55cfe538', 'orders', 'default', '${prefix}.orders', '249fcd4a7ed92a170f0b31f0ab86bef4', 'created',
   1749992402000000, 0, 0);

CREATE TABLE orders (id int NOT NULL, note varchar(8) NULL, updated_at datetime(6) NOT NULL,
  _rowtide_version bigint NOT NULL DEFAULT 0 /*!80023 INVISIBLE */, PRIMARY KEY (id))
  ENGINE=InnoDB ROW_FORMAT=DYNAMIC DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin;
INSERT INTO orders (id, note, updated_at, _rowtide_version) VALUES
  (1, 'first', '2025-06-01', 1749988799000000),
  (2, NULL, '2025-06-02', 1749988799000000);
CREATE INDEX orders_cursor ON orders (updated_at, id);
