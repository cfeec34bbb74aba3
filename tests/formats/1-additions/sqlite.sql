-- A SQLite target of source.sql, with its state. It has the settings of postgres.sql, but no table from the log.

CREATE TABLE _rowtide_checkpoints (pipeline VARCHAR(64) NOT NULL, id BIGINT NOT NULL,
    table_name VARCHAR(300) NOT NULL, sample TEXT NOT NULL, PRIMARY KEY (pipeline, id, table_name)) WITHOUT ROWID;
INSERT INTO "_rowtide_checkpoints" VALUES('default',1,'public.visits','{"time":1749997155917594,"open":[],
    "tracked":true}');
INSERT INTO "_rowtide_checkpoints" VALUES('default',2,'public.visits','{"time":1749997156171775,
    "open":[{"id":"1749996478 23626 40/7","bound":1749997156168613}],"tracked":true}');

CREATE TABLE _rowtide_errors (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL,
    key_id VARCHAR(32) NOT NULL, row_key TEXT NOT NULL, version BIGINT NOT NULL, column_name TEXT,
    reason TEXT NOT NULL, waits SMALLINT NOT NULL, first_seen BIGINT NOT NULL, last_seen BIGINT NOT NULL,
    attempts BIGINT NOT NULL, message_partition INTEGER, message_offset BIGINT, message TEXT,
    PRIMARY KEY (pipeline, table_name, key_id)) WITHOUT ROWID;

CREATE TABLE _rowtide_groups (pipeline VARCHAR(64) NOT NULL, group_name VARCHAR(64) NOT NULL,
    consistent BOOLEAN NOT NULL, source_time TEXT, source_micros BIGINT, parked_rows BIGINT NOT NULL,
    rounds BIGINT NOT NULL, table_names TEXT NOT NULL, holder VARCHAR(16) NOT NULL, PRIMARY KEY (pipeline,
    group_name)) WITHOUT ROWID;
INSERT INTO "_rowtide_groups" VALUES('default','bank',1,'2025-06-15 14:19:16.185435',1749997156185435,0,2,'["accounts"]','04664629549e2377');

CREATE TABLE _rowtide_pipelines (pipeline VARCHAR(64) NOT NULL, format INTEGER NOT NULL, state TEXT NOT NULL,
    PRIMARY KEY (pipeline)) WITHOUT ROWID;
INSERT INTO "_rowtide_pipelines" VALUES('default',1,'{"id":"fc3fc73db184076b","sealed_at":null,"paused":false,
    "default_schema":"public","notes":{"forgotten":[],"guarded":[{"name":{"schema":"public","name":"people"},
    "id":"${people}","columns":3766956993315603374}],"seen_columns":[],"once_clear":[]}}');

CREATE TABLE _rowtide_ranges (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL,
    number INTEGER NOT NULL, backfill BIGINT NOT NULL, owner VARCHAR(32), fence BIGINT NOT NULL DEFAULT 0,
    saves BIGINT NOT NULL DEFAULT 0, copied BIGINT NOT NULL DEFAULT 0, remaining TEXT, PRIMARY KEY (pipeline,
    table_name, number)) WITHOUT ROWID;
INSERT INTO "_rowtide_ranges" VALUES('default','public.accounts',0,1749997155902961,'0663fe2b137f484c11d97b',1,1,1,NULL);
INSERT INTO "_rowtide_ranges" VALUES('default','public.keyless',0,1749997155891647,'0663fe2b137f484c11d97b',1,1,3,NULL);
INSERT INTO "_rowtide_ranges" VALUES('default','public.logged',0,1749997155889996,'0663fe2b137f484c11d97b',1,1,1,NULL);
INSERT INTO "_rowtide_ranges" VALUES('default','public.people',0,1749997155894762,'0663fe2b137f484c11d97b',1,1,1,NULL);
INSERT INTO "_rowtide_ranges" VALUES('default','public.plain',0,1749997155897964,'0663fe2b137f484c11d97b',1,1,3,NULL);
INSERT INTO "_rowtide_ranges" VALUES('default','public.visits',0,1749997155870376,'0663fe2b137f484c11d97b',1,1,2,NULL);

CREATE TABLE _rowtide_tables (pipeline VARCHAR(64) NOT NULL, table_name VARCHAR(300) NOT NULL, owner VARCHAR(32),
    fence BIGINT NOT NULL DEFAULT 0, revision BIGINT NOT NULL DEFAULT 0, saves BIGINT NOT NULL DEFAULT 0,
    requested BIGINT NOT NULL DEFAULT 0, requested_thorough BIGINT NOT NULL DEFAULT 0, state TEXT NOT NULL,
    PRIMARY KEY (pipeline, table_name)) WITHOUT ROWID;
INSERT INTO "_rowtide_tables" VALUES('default','public.accounts','0663fe2b179df8a10eacd2',2,0,9,0,0,'{"binding":{"fingerprint":{"source":"${source}",
    "target":"accounts","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${accounts}",
    "target_table":"fc3fc73db184076b:d1dab11924027b1","target_definition":"b705e79179062b95",
    "provenance":{"source_run":"1749996477.986189/16424","revision":{"created":"${accounts}",
    "changed":"ee217fa95c4fcece"},"anchor":null,"blind":false,"zones":[],"target":{"table":"17 20","run":""}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"765625fdb0d808c0cc0fc29e5e56e94a","xmin":818,"xmax":818,"open":[]},"pass":null},
    "round":{"group":"bank","number":2,"as_of":1749997156185435},"scanned_at":1749997156185435,
    "comparing_since":null,"is_routine_comparison":false,"serial_marks":[]}},"columns":[{"name":"id",
    "kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,"id":1,"sql":null,
    "target":"id","target_type":null,"misfit":"park"},{"name":"balance","kind":{"int":{"bits":32,"unsigned":false}},
    "declared":"integer","nullable":true,"id":2,"sql":null,"target":"balance","target_type":null,"misfit":"park"}],
    "source_columns":["id","balance"],"offset":null,"last_version":1749997156193876,"others_until":null,
    "backfill":"done","witnesses":[["1"]],"witnessed_at":1,"swept_at":1749997156185435,
    "compared_at":1749997155887447,"comparison_due":false,"comparison":null,"foreign_rows":0,"served":0,
    "tally":{"read":1,"written":1,"stale":0,"deleted":0,"rejected":0,"retried":0},"last_commit":1749997155921646,
    "last_error":null,"stopped":false}');
INSERT INTO "_rowtide_tables" VALUES('default','public.keyless','0663fe2b179df8a10eacd2',2,0,8,0,0,'{"binding":{"fingerprint":{"source":"${source}",
    "target":"keyless","key":["_rowtide_key"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${keyless}",
    "target_table":"fc3fc73db184076b:945e6dd93e91a4e","target_definition":"d51f154273486c24",
    "provenance":{"source_run":"1749996477.986189/16424","revision":{"created":"${keyless}",
    "changed":"b24ddba2b1018761"},"anchor":null,"blind":false,"zones":[],"target":{"table":"10 11","run":""}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},"xmin":null,"scanned_at":null,
    "comparing_since":null,"is_routine_comparison":false,"serial_marks":[]}},"columns":[{"name":"n",
    "kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":true,"id":1,"sql":null,"target":"n",
    "target_type":null,"misfit":"park"},{"name":"note","kind":{"text":{"length":null,"padded":false}},
    "declared":"text","nullable":true,"id":2,"sql":null,"target":"note","target_type":null,
    "misfit":"park"},{"name":"_rowtide_key","kind":{"int":{"bits":64,"unsigned":false}},"declared":"bigint",
    "nullable":false,"id":null,"sql":null,"target":"_rowtide_key","target_type":null,"misfit":"park"}],
    "source_columns":["n","note"],"offset":null,"last_version":0,"others_until":null,"backfill":"done",
    "witnesses":[["2337710423778656205"],["4456023342656809773"],["4456023342656809774"]],"witnessed_at":3,
    "swept_at":1749997156105227,"compared_at":1749997156105227,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":0,"tally":{"read":3,"written":3,"stale":0,"deleted":0,"rejected":0,"retried":0},
    "last_commit":1749997155825359,"last_error":null,"stopped":false}');
INSERT INTO "_rowtide_tables" VALUES('default','public.logged','0663fe2b179df8a10eacd2',2,0,8,0,0,'{"binding":{"fingerprint":{"source":"${source}",
    "target":"logged","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${logged}",
    "target_table":"fc3fc73db184076b:7cbf95813ab77a5","target_definition":"f72ad6dddea6214b",
    "provenance":{"source_run":"1749996477.986189/16424","revision":{"created":"${logged}",
    "changed":"fb5b4e49e609ec17"},"anchor":null,"blind":false,"zones":[],"target":{"table":"13 14","run":""}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"765625fdb0d808c0cc0fc29e5e56e94a","xmin":818,"xmax":818,"open":[]},"pass":null},
    "scanned_at":1749997156163779,"comparing_since":null,"is_routine_comparison":false,"serial_marks":[]}},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,
    "id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"}],"source_columns":["id"],"offset":null,
    "last_version":0,"others_until":null,"backfill":"done","witnesses":[["1"]],"witnessed_at":1,
    "swept_at":1749997156175950,"compared_at":1749997156175950,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":0,"tally":{"read":1,"written":1,"stale":0,"deleted":0,"rejected":0,"retried":0},
    "last_commit":1749997155904435,"last_error":null,"stopped":false}');
INSERT INTO "_rowtide_tables" VALUES('default','public.people','0663fe2b179df8a10eacd2',2,0,8,0,0,'{"binding":{"fingerprint":{"source":"${source}",
    "target":"people","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${people}",
    "target_table":"fc3fc73db184076b:a731d2733ae4505","target_definition":"aaec6421c893001d",
    "provenance":{"source_run":"1749996477.986189/16424","revision":{"created":"${people}",
    "changed":"0d3b61e34e082e82"},"anchor":null,"blind":false,"zones":[],"target":{"table":"15 16","run":""}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"765625fdb0d808c0cc0fc29e5e56e94a","xmin":818,"xmax":818,"open":[]},"pass":null},
    "scanned_at":1749997156174872,"comparing_since":null,"is_routine_comparison":false,"serial_marks":[]}},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,
    "id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},{"name":"email","kind":{"text":{"length":64,
    "padded":false}},"declared":"character varying(64)","nullable":true,"id":2,"sql":"/* mask hash 130abe19 */",
    "target":"email","target_type":null,"misfit":"park"}],"source_columns":["id","email"],"offset":null,
    "last_version":0,"others_until":null,"backfill":"done","witnesses":[["1"]],"witnessed_at":1,
    "swept_at":1749997156191931,"compared_at":1749997156191931,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":0,"tally":{"read":1,"written":1,"stale":0,"deleted":0,"rejected":0,"retried":0},
    "last_commit":1749997155913248,"last_error":null,"stopped":false}');
INSERT INTO "_rowtide_tables" VALUES('default','public.plain','0663fe2b179df8a10eacd2',2,0,8,0,0,'{"binding":{"fingerprint":{"source":"${source}",
    "target":"plain","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${plain}",
    "target_table":"fc3fc73db184076b:e5ad1392dc88246","target_definition":"2c8ad11cdac8fff6",
    "provenance":{"source_run":"1749996477.986189/16424","revision":{"created":"${plain}",
    "changed":"0468e3d78e08734b"},"anchor":null,"blind":false,"zones":[],"target":{"table":"16 17","run":""}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"765625fdb0d808c0cc0fc29e5e56e94a","xmin":818,"xmax":818,"open":[]},"pass":null},
    "scanned_at":1749997156178540,"comparing_since":null,"is_routine_comparison":false,"serial_marks":[]}},
    "columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,
    "id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},{"name":"note",
    "kind":{"text":{"length":null,"padded":false}},"declared":"text","nullable":true,"id":2,"sql":null,
    "target":"note","target_type":null,"misfit":"park"}],"source_columns":["id","note"],"offset":null,
    "last_version":0,"others_until":null,"backfill":"done","witnesses":[["1"],["2"]],"witnessed_at":3,
    "swept_at":1749997156194294,"compared_at":1749997156194294,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":0,"tally":{"read":3,"written":3,"stale":0,"deleted":1,"rejected":0,"retried":0},
    "last_commit":1749997156202727,"last_error":null,"stopped":false}');
INSERT INTO "_rowtide_tables" VALUES('default','public.visits','0663fe2b179df8a10eacd2',2,0,8,0,0,'{"binding":{"fingerprint":{"source":"${source}",
    "target":"visits","key":["id"],"cursor":"id","cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${visits}",
    "target_table":"fc3fc73db184076b:ec76b7bea2d61b2","target_definition":"d8584e80df8a6237",
    "provenance":{"source_run":"1749996477.986189/16424","revision":{"created":"${visits}",
    "changed":"5e06e55582dcacf6"},"anchor":null,"blind":false,"zones":[],"target":{"table":"12 13","run":""}},
    "scanning":{"methods":{"cursor":true,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"765625fdb0d808c0cc0fc29e5e56e94a","xmin":818,"xmax":818,"open":[]},"pass":null},
    "scanned_at":1749997156174661,"comparing_since":null,"is_routine_comparison":false,
    "serial_marks":[{"time":1749997154854094,"id":"2"}]}},"columns":[{"name":"id","kind":{"int":{"bits":32,
    "unsigned":false}},"declared":"integer","nullable":false,"id":1,"sql":null,"target":"id","target_type":null,
    "misfit":"park"}],"source_columns":["id"],"offset":{"polled":{"sample":{"time":1749997156171775,
    "open":[{"id":"1749996478 23626 40/7","bound":1749997156168613}],"tracked":true},"pass":null}},"last_version":0,
    "others_until":null,"backfill":"done","witnesses":[["1"],["2"]],"witnessed_at":2,"swept_at":1749997156186348,
    "compared_at":1749997155854828,"comparison_due":false,"comparison":null,"foreign_rows":0,"served":0,
    "tally":{"read":2,"written":2,"stale":0,"deleted":0,"rejected":0,"retried":0},"last_commit":1749997155882411,
    "last_error":null,"stopped":false}');

CREATE TABLE _rowtide_targets (id VARCHAR(16) NOT NULL, table_name VARCHAR(300) NOT NULL,
    pipeline VARCHAR(64) NOT NULL, source_table VARCHAR(300) NOT NULL, instance VARCHAR(32) NOT NULL,
    origin VARCHAR(16) NOT NULL, newest_tombstone BIGINT NOT NULL, purged_below BIGINT NOT NULL,
    sealed SMALLINT NOT NULL, PRIMARY KEY (id)) WITHOUT ROWID;
INSERT INTO "_rowtide_targets" VALUES('1b7bae092f96bdf0','visits','default','public.visits','fc3fc73db184076b:ec76b7bea2d61b2','created',0,0,0);
INSERT INTO "_rowtide_targets" VALUES('447f8bc6acc7deb8','people','default','public.people','fc3fc73db184076b:a731d2733ae4505','created',0,0,0);
INSERT INTO "_rowtide_targets" VALUES('97f35baadb09608d','plain','default','public.plain','fc3fc73db184076b:e5ad1392dc88246','created',1749997156202727,0,0);
INSERT INTO "_rowtide_targets" VALUES('9e63082653989b2d','logged','default','public.logged','fc3fc73db184076b:7cbf95813ab77a5','created',0,0,0);
INSERT INTO "_rowtide_targets" VALUES('aea76162ebf353a9','keyless','default','public.keyless','fc3fc73db184076b:945e6dd93e91a4e','created',0,0,0);
INSERT INTO "_rowtide_targets" VALUES('ee89c49c0f891907','accounts','default','public.accounts','fc3fc73db184076b:d1dab11924027b1','created',0,0,2);

CREATE TABLE _rowtide_tombstones (target_id VARCHAR(16) NOT NULL, key_id VARCHAR(32) NOT NULL,
    version BIGINT NOT NULL, PRIMARY KEY (target_id, key_id), UNIQUE (target_id, version, key_id)) WITHOUT ROWID;
INSERT INTO "_rowtide_tombstones" VALUES('97f35baadb09608d','d1b15c0ffdc0145696fdb358fdc24d1a',1749997156202727);

CREATE TABLE _rowtide_workers (pipeline VARCHAR(64) NOT NULL, id VARCHAR(32) NOT NULL, role VARCHAR(16) NOT NULL,
    process VARCHAR(200) NOT NULL, expires_at BIGINT NOT NULL, renewals BIGINT NOT NULL DEFAULT 0,
    backing_off VARCHAR(200), PRIMARY KEY (pipeline, id)) WITHOUT ROWID;

CREATE TABLE "accounts" (
  "id" INTEGER NOT NULL,
  "balance" INTEGER NULL,
  "_rowtide_version" INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY ("id")
);
INSERT INTO "accounts" VALUES(1,100,1749997155921646);

CREATE TABLE "keyless" (
  "n" INTEGER NULL,
  "note" TEXT NULL,
  "_rowtide_key" INTEGER NOT NULL DEFAULT 0,
  "_rowtide_version" INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "keyless" VALUES(2,NULL,2337710423778656205,1749997155825359);
INSERT INTO "keyless" VALUES(1,'twice',4456023342656809773,1749997155825359);
INSERT INTO "keyless" VALUES(1,'twice',4456023342656809774,1749997155825359);

CREATE TABLE "logged" (
  "id" INTEGER NOT NULL,
  "_rowtide_version" INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY ("id")
);
INSERT INTO "logged" VALUES(1,1749997155904435);

CREATE TABLE "people" (
  "id" INTEGER NOT NULL,
  "email" TEXT NULL,
  "_rowtide_version" INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY ("id")
);
INSERT INTO "people" VALUES(1,'72811625e2ba2ca5e2e6a0992e866f2966e84760779c6d15719e32d360b392d5',1749997155913248);

CREATE TABLE "plain" (
  "id" INTEGER NOT NULL,
  "note" TEXT NULL,
  "_rowtide_version" INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY ("id")
);
INSERT INTO "plain" VALUES(1,'first',1749997155915438);
INSERT INTO "plain" VALUES(2,'first',1749997155915438);

CREATE TABLE "visits" (
  "id" INTEGER NOT NULL,
  "_rowtide_version" INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY ("id")
);
INSERT INTO "visits" VALUES(1,1749997155882411);
INSERT INTO "visits" VALUES(2,1749997155882411);

CREATE UNIQUE INDEX "_rowtide_key_key_68647d" ON "keyless" ("_rowtide_key");
