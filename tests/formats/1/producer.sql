-- The SQLite state of the producer that sent `orders` of shop.sql, on PostgreSQL, to topics.txt.

CREATE TABLE _rowtide_workers (pipeline VARCHAR(64) NOT NULL, id VARCHAR(32) NOT NULL, role VARCHAR(16) NOT NULL,
  process VARCHAR(200) NOT NULL, expires_at BIGINT NOT NULL, renewals BIGINT NOT NULL DEFAULT 0,
  backing_off VARCHAR(200), PRIMARY KEY (pipeline, id)) WITHOUT ROWID;

CREATE TABLE _rowtide_tables (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, owner VARCHAR(32),
  fence BIGINT NOT NULL DEFAULT 0, revision BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
  requested BIGINT NOT NULL DEFAULT 0, requested_thorough BIGINT NOT NULL DEFAULT 0, state TEXT NOT NULL,
  PRIMARY KEY (pipeline, table_name)) WITHOUT ROWID;
INSERT INTO _rowtide_tables VALUES
  ('default', 'public.orders', '066381deb2ae980a2710b4', 2, 0, 8, 0, 0, '{
    "binding":{"fingerprint":{"source":"${source}","target":"orders","key":["id"],"cursor":"updated_at",
        "cursor_reading":null,"filter":null,"soft_delete":null,"version_column":null,"constants":[]},
        "source_table":"${orders}","target_table":"7fade3cff254a25f937ca78982870eb8","target_definition":"1048588"},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,
        "id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},
      {"name":"note","kind":{"text":{"length":40,"padded":false}},"declared":"character varying(40)",
        "nullable":true,"id":2,"sql":null,"target":"note","target_type":null,"misfit":"park"},
      {"name":"updated_at","kind":{"timestamp":{"precision":6,"zoned":false}},
        "declared":"timestamp(6) without time zone","nullable":false,"id":3,"sql":null,"target":"updated_at",
        "target_type":null,"misfit":"park"}],
    "offset":{"polled":{"sample":{"time":1749992400000000,"open":[],"tracked":true},"pass":null}},
    "last_version":0,"others_until":null,"backfill":"done","witnesses":[["1"],["2"],["4"]],"witnessed_at":4,
    "swept_at":1749992401000000,"compared_at":1749988797000000,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":0,
    "tally":{"read":4,"written":4,"stale":0,"deleted":1,"rejected":0,"retried":0},
    "last_commit":1749992402000000,"last_error":null,"stopped":false}');

CREATE TABLE _rowtide_ranges (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, number INTEGER NOT NULL,
  backfill BIGINT NOT NULL, owner VARCHAR(32), fence BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
  copied BIGINT NOT NULL DEFAULT 0, remaining TEXT, PRIMARY KEY (pipeline, table_name, number)) WITHOUT ROWID;
INSERT INTO _rowtide_ranges VALUES
  ('default', 'public.orders', 0, 1749988798000000, '066381de955eb0e95a243f', 1, 1, 4, NULL);

CREATE TABLE _rowtide_checkpoints (pipeline VARCHAR(64) NOT NULL, id BIGINT NOT NULL, table_name VARCHAR(300) NOT NULL,
  sample TEXT NOT NULL, PRIMARY KEY (pipeline, id, table_name)) WITHOUT ROWID;
INSERT INTO _rowtide_checkpoints VALUES
  ('default', 1, 'public.orders', '{"time":1749988800000000,"open":[],"tracked":true}'),
  ('default', 2, 'public.orders', '{"time":1749992400000000,"open":[],"tracked":true}');

CREATE TABLE _rowtide_errors (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL,
  key_id VARCHAR(32) NOT NULL, row_key TEXT NOT NULL, version BIGINT NOT NULL, column_name TEXT, reason TEXT NOT NULL,
  waits SMALLINT NOT NULL, first_seen BIGINT NOT NULL, last_seen BIGINT NOT NULL, attempts BIGINT NOT NULL,
  message_partition INTEGER, message_offset BIGINT, message TEXT, PRIMARY KEY (pipeline, table_name, key_id))
  WITHOUT ROWID;

CREATE TABLE _rowtide_pipelines (pipeline VARCHAR(64) NOT NULL, format INTEGER NOT NULL, state TEXT NOT NULL,
  PRIMARY KEY (pipeline)) WITHOUT ROWID;
INSERT INTO _rowtide_pipelines VALUES
  ('default', 1, '{"id":"e2b88bd8d3ab2328","sealed_at":null,"paused":false,"default_schema":"public"}');

CREATE TABLE _rowtide_sending (topic_id VARCHAR(16) NOT NULL, batch BIGINT NOT NULL, PRIMARY KEY (topic_id, batch))
  WITHOUT ROWID;

CREATE TABLE _rowtide_sent (topic_id VARCHAR(16) NOT NULL, key_id VARCHAR(200) NOT NULL, long_key TEXT,
  version BIGINT NOT NULL, row_hash BIGINT, batch BIGINT NOT NULL, PRIMARY KEY (topic_id, key_id)) WITHOUT ROWID;
INSERT INTO _rowtide_sent VALUES
  ('${topic_id}', '0100000031', NULL, 1749988799000000, -6175512720790357803, 114690670590097),
  ('${topic_id}', '0100000032', NULL, 1749988799000000, 8220300418197399674, 114690670590097),
  ('${topic_id}', '0100000033', NULL, 1749992402000000, NULL, 117453896232236),
  ('${topic_id}', '0100000034', NULL, 1749988799000000, 7151352514525317478, 114690670590097);

CREATE TABLE _rowtide_topics (id VARCHAR(16) NOT NULL, pipeline VARCHAR(64) NOT NULL, topic VARCHAR(255) NOT NULL,
  source_table VARCHAR(300) NOT NULL, instance VARCHAR(32) NOT NULL, adopted SMALLINT NOT NULL,
  shape VARCHAR(16) NOT NULL, purged_below BIGINT NOT NULL, sealed SMALLINT NOT NULL, PRIMARY KEY (id)) WITHOUT ROWID;
INSERT INTO _rowtide_topics VALUES
  ('${topic_id}', 'default', '${prefix}.orders', 'public.orders 5827f524', '7fade3cff254a25f937ca78982870eb8', 0,
   'ead7b547407435f2', 0, 0);
