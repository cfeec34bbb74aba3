-- The SQLite state that goes with clickhouse.sql.

CREATE TABLE _rowtide_checkpoints (pipeline VARCHAR(64) NOT NULL, id BIGINT NOT NULL, table_name VARCHAR(300) NOT NULL,
    sample TEXT NOT NULL, PRIMARY KEY (pipeline, id, table_name)) WITHOUT ROWID;

CREATE TABLE _rowtide_errors (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL,
    key_id VARCHAR(32) NOT NULL, row_key TEXT NOT NULL, version BIGINT NOT NULL, column_name TEXT,
    reason TEXT NOT NULL, waits SMALLINT NOT NULL, first_seen BIGINT NOT NULL, last_seen BIGINT NOT NULL,
    attempts BIGINT NOT NULL, message_partition INTEGER, message_offset BIGINT, message TEXT,
    PRIMARY KEY (pipeline, table_name, key_id)) WITHOUT ROWID;

CREATE TABLE _rowtide_pipelines (pipeline VARCHAR(64) NOT NULL, format INTEGER NOT NULL, state TEXT NOT NULL,
    PRIMARY KEY (pipeline)) WITHOUT ROWID;
INSERT INTO _rowtide_pipelines VALUES ('default',1,'{"id":"09361d6271cb1c25","sealed_at":null,"paused":false,
    "default_schema":"public"}');

CREATE TABLE _rowtide_ranges (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, number INTEGER NOT NULL,
    backfill BIGINT NOT NULL, owner VARCHAR(32), fence BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
    copied BIGINT NOT NULL DEFAULT 0, remaining TEXT, PRIMARY KEY (pipeline, table_name, number)) WITHOUT ROWID;
INSERT INTO _rowtide_ranges VALUES ('default','public.plain',0,1749996944803651,'0663fb8ece517811e4b805',1,1,3,NULL);

CREATE TABLE _rowtide_tables (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, owner VARCHAR(32),
    fence BIGINT NOT NULL DEFAULT 0, revision BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
    requested BIGINT NOT NULL DEFAULT 0, requested_thorough BIGINT NOT NULL DEFAULT 0, state TEXT NOT NULL,
    PRIMARY KEY (pipeline, table_name)) WITHOUT ROWID;
INSERT INTO _rowtide_tables VALUES ('default','public.plain','0663fb8ee6c730c3c5655f',2,0,8,0,0,'{"binding":{"fingerprint":{"source":"${source}",
    "target":"plain","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${plain}","target_table":"09361d6271cb1c25:afa2a9d395c8437",
    "target_definition":"27679ABF2C712957","provenance":{"source_run":"1749900129.563710/26834",
    "revision":{"created":"${plain}","changed":"e99405649feae621"},"anchor":null,"blind":false,"zones":[],
    "target":{"table":"8ddc4336-b32e-4f8d-8f0d-902195af1388","run":"2025-06-15 14:15:04.635842971 3B29990D27CFF215"}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"ac518bb4616225e92df76dd996a05782","xmin":54545,"xmax":54545,"open":[]},
    "pass":null},"scanned_at":1749996946313906,"comparing_since":null,"is_routine_comparison":false,
    "serial_marks":[]}},"columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer",
    "nullable":false,"id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},{"name":"note",
    "kind":{"text":{"length":null,"padded":false}},"declared":"text","nullable":true,"id":2,"sql":null,
    "target":"note","target_type":null,"misfit":"park"}],"source_columns":["id","note"],"offset":null,
    "last_version":0,"others_until":null,"backfill":"done","witnesses":[["1"],["2"],["3"]],"witnessed_at":3,
    "swept_at":1749996946382108,"compared_at":1749996946382108,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":0,"tally":{"read":3,"written":3,"stale":0,"deleted":1,"rejected":0,"retried":0},
    "last_commit":1749996946499893,"last_error":null,"stopped":false}');

CREATE TABLE _rowtide_workers (pipeline VARCHAR(64) NOT NULL, id VARCHAR(32) NOT NULL, role VARCHAR(16) NOT NULL,
    process VARCHAR(200) NOT NULL, expires_at BIGINT NOT NULL, renewals BIGINT NOT NULL DEFAULT 0,
    backing_off VARCHAR(200), PRIMARY KEY (pipeline, id)) WITHOUT ROWID;
