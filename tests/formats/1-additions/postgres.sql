-- A PostgreSQL target of source.sql, after a rehearsal. `plain` is followed by xmin and has a tombstone, `keyless` has no
-- key, `visits` a serial cursor and `people` a mask. `accounts` is in a group, and `logged` is captured from the log.

CREATE TABLE _rowtide_checkpoints (pipeline varchar(64) NOT NULL, id bigint NOT NULL, table_name varchar(300) NOT NULL,
    sample text NOT NULL);

CREATE TABLE _rowtide_errors (pipeline varchar(64) NOT NULL, table_name varchar(300) NOT NULL,
    key_id varchar(32) NOT NULL, row_key text NOT NULL, version bigint NOT NULL, column_name text,
    reason text NOT NULL, waits smallint NOT NULL, first_seen bigint NOT NULL, last_seen bigint NOT NULL,
    attempts bigint NOT NULL, message_partition integer, message_offset bigint, message text);

CREATE TABLE _rowtide_groups (pipeline varchar(64) NOT NULL, group_name varchar(64) NOT NULL,
    consistent boolean NOT NULL, source_time timestamp with time zone, source_micros bigint,
    parked_rows bigint NOT NULL, rounds bigint NOT NULL, table_names text NOT NULL, holder varchar(16) NOT NULL);

CREATE TABLE _rowtide_pipelines (pipeline varchar(64) NOT NULL, format integer NOT NULL, state text NOT NULL);

CREATE TABLE _rowtide_ranges (pipeline varchar(64) NOT NULL, table_name varchar(300) NOT NULL, number integer NOT NULL,
    backfill bigint NOT NULL, owner varchar(32), fence bigint DEFAULT 0 NOT NULL, saves bigint DEFAULT 0 NOT NULL,
    copied bigint DEFAULT 0 NOT NULL, remaining text);

CREATE TABLE _rowtide_rehearsals (pipeline varchar(64) NOT NULL, table_id varchar(32) NOT NULL, part integer NOT NULL,
    checksums text NOT NULL);

CREATE TABLE _rowtide_tables (pipeline varchar(64) NOT NULL, table_name varchar(300) NOT NULL, owner varchar(32),
    fence bigint DEFAULT 0 NOT NULL, revision bigint DEFAULT 0 NOT NULL, saves bigint DEFAULT 0 NOT NULL,
    requested bigint DEFAULT 0 NOT NULL, requested_thorough bigint DEFAULT 0 NOT NULL, state text NOT NULL);

CREATE TABLE _rowtide_targets (id varchar(16) NOT NULL, table_name varchar(300) NOT NULL,
    pipeline varchar(64) NOT NULL, source_table varchar(300) NOT NULL, instance varchar(32) NOT NULL,
    origin varchar(16) NOT NULL, newest_tombstone bigint NOT NULL, purged_below bigint NOT NULL,
    sealed smallint NOT NULL);

CREATE TABLE _rowtide_tombstones (target_id varchar(16) NOT NULL, key_id varchar(32) NOT NULL,
    version bigint NOT NULL);

CREATE TABLE _rowtide_workers (pipeline varchar(64) NOT NULL, id varchar(32) NOT NULL, role varchar(16) NOT NULL,
    process varchar(200) NOT NULL, expires_at bigint NOT NULL, renewals bigint DEFAULT 0 NOT NULL,
    backing_off varchar(200));

CREATE TABLE accounts (id integer NOT NULL, balance integer, _rowtide_version bigint DEFAULT 0 NOT NULL);

CREATE TABLE keyless (n integer, note text, _rowtide_key bigint DEFAULT 0 NOT NULL,
    _rowtide_version bigint DEFAULT 0 NOT NULL);

CREATE TABLE logged (id integer NOT NULL, _rowtide_version bigint DEFAULT 0 NOT NULL);

CREATE TABLE people (id integer NOT NULL, email varchar(64), _rowtide_version bigint DEFAULT 0 NOT NULL);

CREATE TABLE plain (id integer NOT NULL, note text, _rowtide_version bigint DEFAULT 0 NOT NULL);

CREATE TABLE visits (id integer NOT NULL, _rowtide_version bigint DEFAULT 0 NOT NULL);

INSERT INTO _rowtide_checkpoints VALUES
  ('default', 1, 'public.logged', '{"time":1749996915877681,"open":[],"tracked":true}'),
  ('default', 1, 'public.visits', '{"time":1749996915889910,"open":[],"tracked":true}'),
  ('default', 2, 'public.logged', '{"time":1749996917265032,"open":[],"tracked":true}'),
  ('default', 2, 'public.visits', '{"time":1749996917381043,"open":[{"id":"1749900130 27394 98/408",
    "bound":1749996917326532}],"tracked":true}'),
  ('default', 3, 'public.logged', '{"time":1749996923916089,"open":[],"tracked":true}'),
  ('default', 3, 'public.visits', '{"time":1749996925010387,"open":[{"id":"1749900130 27691 78/46",
    "bound":1749996924848923}],"tracked":true}');

INSERT INTO _rowtide_groups VALUES
  ('default', 'bank', true, '2025-06-15 14:15:24.848923+00', 1749996924848923, 0, 15, '["accounts"]', 'c93a5ad5455ba208');

INSERT INTO _rowtide_pipelines VALUES
  ('default', 1, '{"id":"7590ef204d9cce60","sealed_at":null,"paused":false,"default_schema":"public",
    "notes":{"forgotten":[],"guarded":[{"name":{"schema":"public","name":"people"},"id":"${people}",
    "columns":3766956993315603374}],"seen_columns":[],"once_clear":[]}}');

INSERT INTO _rowtide_ranges VALUES
  ('default', 'public.keyless', 0, 1749996915404168, '0663fb8d0f5b7cab418862', 1, 1, 3, NULL),
  ('default', 'public.people', 0, 1749996915415356, '0663fb8d0f5b7cab418862', 1, 1, 1, NULL),
  ('default', 'public.plain', 0, 1749996915699537, '0663fb8d0f5b7cab418862', 1, 1, 3, NULL),
  ('default', 'public.logged', 0, 1749996915712606, '0663fb8d0f5b7cab418862', 1, 1, 1, NULL),
  ('default', 'public.visits', 0, 1749996915724155, '0663fb8d0f5b7cab418862', 1, 1, 2, NULL),
  ('default', 'public.accounts', 0, 1749996915783844, '0663fb8d0f5b7cab418862', 1, 1, 1, NULL);

INSERT INTO _rowtide_rehearsals VALUES
  ('default', '4f9f2f0c470126829d8872b30b5da624', 0, 'wo48QJklJvUBAAAAAAAAANfUAAAAAAAA19QAAAAAAAAIAAAAAAAAAA=='),
  ('default', 'ee16642acdcfdcf0e81fa57e33da6637', 0, 'f2Zlq0qUezUBAAAAAAAAANfUAAAAAAAA19QAAAAAAAAIAAAAAAAAAA=='),
  ('default', '281848a4c2f648768805d7a0548bb9c9', 0, 'zah4uvmu1oMBAAAAAAAAANfUAAAAAAAA19QAAAAAAAAIAAAAAAAAAA=='),
  ('default', 'ff7b31f87949a48af1c98c7a602b5cb0', 0, 'Tfd8tufrtTsBAAAAAAAAANjUAAAAAAAA19QAAAAAAAAIAAAAAAAAAA=='),
  ('default', '6f9ddaabac87a7cf09da39848141d8ea', 0, 'J8u34GDSYAwBAAAAAAAAANfUAAAAAAAA19QAAAAAAAAIAAAAAAAAAA==');

INSERT INTO _rowtide_tables VALUES
  ('default', 'public.visits', '0663fb8d478202944d64ae', 3, 0, 13, 3, 3, '{"binding":{"fingerprint":{"source":"${source}",
    "target":"visits","key":["id"],"cursor":"id","cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${visits}",
    "target_table":"7590ef204d9cce60:98ce20662639430","target_definition":"ac96ece5561f9949",
    "provenance":{"source_run":"1749900129.563710/26834","revision":{"created":"${visits}",
    "changed":"1f1f26f4bc861748"},"anchor":null,"blind":false,"zones":[],"target":{"table":"26969:26969","run":""}},
    "scanning":{"methods":{"cursor":true,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"ac518bb4616225e92df76dd996a05782","xmin":54524,"xmax":54524,"open":[]},
    "pass":null},"scanned_at":1749996923943500,"comparing_since":null,"is_routine_comparison":false,
    "serial_marks":[{"time":1749996914458961,"id":"2"}]}},"columns":[{"name":"id","kind":{"int":{"bits":32,
    "unsigned":false}},"declared":"integer","nullable":false,"id":1,"sql":null,"target":"id","target_type":null,
    "misfit":"park"}],"source_columns":["id"],"offset":{"polled":{"sample":{"time":1749996925010387,
    "open":[{"id":"1749900130 27691 78/46","bound":1749996924848923}],"tracked":true},"pass":null}},"last_version":0,
    "others_until":null,"backfill":"done","witnesses":[["1"],["2"]],"witnessed_at":2,"swept_at":1749996923984563,
    "compared_at":1749996915663111,"comparison_due":false,"comparison":null,"foreign_rows":0,"served":3,
    "tally":{"read":2,"written":2,"stale":0,"deleted":0,"rejected":0,"retried":0},"last_commit":1749996915790978,
    "last_error":null,"stopped":false}'),
  ('default', 'public.keyless', '0663fb8d478202944d64ae', 3, 0, 13, 2, 2, '{"binding":{"fingerprint":{"source":"${source}",
    "target":"keyless","key":["_rowtide_key"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${keyless}",
    "target_table":"7590ef204d9cce60:956af571c994a7a","target_definition":"98999bb2acaa0963",
    "provenance":{"source_run":"1749900129.563710/26834","revision":{"created":"${keyless}",
    "changed":"63b2d667350650e8"},"anchor":null,"blind":false,"zones":[],"target":{"table":"26939:26939","run":""}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},"xmin":null,"scanned_at":1749996924976041,
    "comparing_since":null,"is_routine_comparison":false,"serial_marks":[]}},"columns":[{"name":"n",
    "kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":true,"id":1,"sql":null,"target":"n",
    "target_type":null,"misfit":"park"},{"name":"note","kind":{"text":{"length":null,"padded":false}},
    "declared":"text","nullable":true,"id":2,"sql":null,"target":"note","target_type":null,
    "misfit":"park"},{"name":"_rowtide_key","kind":{"int":{"bits":64,"unsigned":false}},"declared":"bigint",
    "nullable":false,"id":null,"sql":null,"target":"_rowtide_key","target_type":null,"misfit":"park"}],
    "source_columns":["n","note"],"offset":null,"last_version":0,"others_until":null,"backfill":"done",
    "witnesses":[["2337710423778656205"],["4456023342656809773"],["4456023342656809774"]],"witnessed_at":3,
    "swept_at":1749996924979781,"compared_at":1749996923887596,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":2,"tally":{"read":3,"written":3,"stale":0,"deleted":0,"rejected":0,"retried":0},
    "last_commit":1749996914957705,"last_error":null,"stopped":false}'),
  ('default', 'public.people', '0663fb8d478202944d64ae', 3, 0, 12, 3, 3, '{"binding":{"fingerprint":{"source":"${source}",
    "target":"people","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${people}",
    "target_table":"7590ef204d9cce60:ffdeb7699f5ae30","target_definition":"bbb94bd9682f3431",
    "provenance":{"source_run":"1749900129.563710/26834","revision":{"created":"${people}",
    "changed":"ef2b1a3491bc571c"},"anchor":null,"blind":false,"zones":[],"target":{"table":"26948:26948","run":""}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"ac518bb4616225e92df76dd996a05782","xmin":54523,"xmax":54523,"open":[]},
    "pass":null},"scanned_at":1749996923894835,"comparing_since":null,"is_routine_comparison":false,
    "serial_marks":[]}},"columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer",
    "nullable":false,"id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},{"name":"email",
    "kind":{"text":{"length":64,"padded":false}},"declared":"varchar(64)","nullable":true,"id":2,
    "sql":"/* mask hash 130abe19 */","target":"email","target_type":null,"misfit":"park"}],
    "source_columns":["id","email"],"offset":null,"last_version":0,"others_until":null,"backfill":"done",
    "witnesses":[["1"]],"witnessed_at":1,"swept_at":1749996923927155,"compared_at":1749996923927155,
    "comparison_due":false,"comparison":null,"foreign_rows":0,"served":3,"tally":{"read":1,"written":1,"stale":0,
    "deleted":0,"rejected":0,"retried":0},"last_commit":1749996915517151,"last_error":null,"stopped":false}'),
  ('default', 'public.plain', '0663fb8d478202944d64ae', 3, 0, 13, 3, 3, '{"binding":{"fingerprint":{"source":"${source}",
    "target":"plain","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${plain}","target_table":"7590ef204d9cce60:3593d39da331dc2",
    "target_definition":"fb6332692583a833","provenance":{"source_run":"1749900129.563710/26834",
    "revision":{"created":"${plain}","changed":"e99405649feae621"},"anchor":null,"blind":false,"zones":[],
    "target":{"table":"26961:26961","run":""}},"scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"ac518bb4616225e92df76dd996a05782","xmin":54524,"xmax":54524,"open":[]},
    "pass":null},"scanned_at":1749996923915383,"comparing_since":null,"is_routine_comparison":false,
    "serial_marks":[]}},"columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer",
    "nullable":false,"id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"},{"name":"note",
    "kind":{"text":{"length":null,"padded":false}},"declared":"text","nullable":true,"id":2,"sql":null,
    "target":"note","target_type":null,"misfit":"park"}],"source_columns":["id","note"],"offset":null,
    "last_version":0,"others_until":null,"backfill":"done","witnesses":[["1"],["2"]],"witnessed_at":3,
    "swept_at":1749996923962517,"compared_at":1749996923962517,"comparison_due":false,"comparison":null,
    "foreign_rows":0,"served":3,"tally":{"read":3,"written":3,"stale":0,"deleted":1,"rejected":0,"retried":0},
    "last_commit":1749996917189225,"last_error":null,"stopped":false}'),
  ('default', 'public.logged', '0663fb8d478202944d64ae', 3, 0, 12, 3, 3, '{"binding":{"fingerprint":{"source":"${source}",
    "target":"logged","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${logged}",
    "target_table":"7590ef204d9cce60:4f2705be19c782d","target_definition":"99c71d272f939464",
    "provenance":{"source_run":"1749900129.563710/26834","revision":{"created":"${logged}",
    "changed":"1da790f848c6c163"},"anchor":null,"blind":false,"zones":[],"target":{"table":"26975:26975","run":""}},
    "scanning":{"methods":{"cursor":true,"deletes":true,"unstamped":true},"xmin":null,
    "log":{"position":{"offset":7220487544,"name":"1/AE5FE578","resume":"${source}/f/00000001 1749900129.563710"},
    "history":"7803ced050dfb15b","revision":"26867/26872/54311/26873/54312/96002ea9a14771b5",
    "as_of":1749996923916089},"scanned_at":1749996923916089,"comparing_since":null,"is_routine_comparison":false,
    "serial_marks":[]}},"columns":[{"name":"id","kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer",
    "nullable":false,"id":1,"sql":null,"target":"id","target_type":null,"misfit":"park"}],"source_columns":["id"],
    "offset":{"polled":{"sample":{"time":1749996923916089,"open":[],"tracked":true},"pass":null}},"last_version":0,
    "others_until":null,"backfill":"done","witnesses":[["1"]],"witnessed_at":1,"swept_at":1749996923916089,
    "compared_at":1749996915663111,"comparison_due":false,"comparison":null,"foreign_rows":0,"served":3,
    "tally":{"read":1,"written":1,"stale":0,"deleted":0,"rejected":0,"retried":0},"last_commit":1749996915777867,
    "last_error":null,"stopped":false}'),
  ('default', 'public.accounts', '0663fb8d478202944d64ae', 3, 0, 14, 3, 3, '{"binding":{"fingerprint":{"source":"${source}",
    "target":"accounts","key":["id"],"cursor":null,"cursor_reading":null,"filter":null,"soft_delete":null,
    "version_column":null,"constants":[]},"source_table":"${accounts}",
    "target_table":"7590ef204d9cce60:7c563d15773ff28","target_definition":"dcb4450ca38d6ea4",
    "provenance":{"source_run":"1749900129.563710/26834","revision":{"created":"${accounts}",
    "changed":"0205c8c9a1e181b6"},"anchor":null,"blind":false,"zones":[],"target":{"table":"26981:26981","run":""}},
    "scanning":{"methods":{"cursor":false,"deletes":true,"unstamped":true},
    "xmin":{"snapshot":{"history":"ac518bb4616225e92df76dd996a05782","xmin":54533,"xmax":54533,"open":[]},
    "pass":null},"round":{"group":"bank","number":15,"as_of":1749996924848923},"scanned_at":1749996924848923,
    "comparing_since":null,"is_routine_comparison":false,"serial_marks":[]}},"columns":[{"name":"id",
    "kind":{"int":{"bits":32,"unsigned":false}},"declared":"integer","nullable":false,"id":1,"sql":null,"target":"id",
    "target_type":null,"misfit":"park"},{"name":"balance","kind":{"int":{"bits":32,"unsigned":false}},
    "declared":"integer","nullable":true,"id":2,"sql":null,"target":"balance","target_type":null,"misfit":"park"}],
    "source_columns":["id","balance"],"offset":null,"last_version":1749996924877041,"others_until":null,
    "backfill":"done","witnesses":[["1"]],"witnessed_at":1,"swept_at":1749996924848923,"compared_at":1749996915663111,
    "comparison_due":false,"comparison":null,"foreign_rows":0,"served":3,"tally":{"read":1,"written":1,"stale":0,
    "deleted":0,"rejected":0,"retried":0},"last_commit":1749996915833383,"last_error":null,"stopped":false}');

INSERT INTO _rowtide_targets VALUES
  ('aea76162ebf353a9', 'keyless', 'default', 'public.keyless', '7590ef204d9cce60:956af571c994a7a', 'created', 0, 0, 0),
  ('447f8bc6acc7deb8', 'people', 'default', 'public.people', '7590ef204d9cce60:ffdeb7699f5ae30', 'created', 0, 0, 0),
  ('1b7bae092f96bdf0', 'visits', 'default', 'public.visits', '7590ef204d9cce60:98ce20662639430', 'created', 0, 0, 0),
  ('9e63082653989b2d', 'logged', 'default', 'public.logged', '7590ef204d9cce60:4f2705be19c782d', 'created', 0, 0, 0),
  ('ee89c49c0f891907', 'accounts', 'default', 'public.accounts', '7590ef204d9cce60:7c563d15773ff28', 'created', 0, 0, 2),
  ('97f35baadb09608d', 'plain', 'default', 'public.plain', '7590ef204d9cce60:3593d39da331dc2', 'created', 1749996917189225, 0, 0);

INSERT INTO _rowtide_tombstones VALUES
  ('97f35baadb09608d', 'd1b15c0ffdc0145696fdb358fdc24d1a', 1749996917189225);

INSERT INTO accounts VALUES
  (1, 100, 1749996915833383);

INSERT INTO keyless VALUES
  (2, NULL, 2337710423778656205, 1749996914957705),
  (1, 'twice', 4456023342656809773, 1749996914957705),
  (1, 'twice', 4456023342656809774, 1749996914957705);

INSERT INTO logged VALUES
  (1, 1749996915777867);

INSERT INTO people VALUES
  (1, '72811625e2ba2ca5e2e6a0992e866f2966e84760779c6d15719e32d360b392d5', 1749996915517151);

INSERT INTO plain VALUES
  (1, 'first', 1749996915762483),
  (2, 'first', 1749996915762483);

INSERT INTO visits VALUES
  (1, 1749996915790978),
  (2, 1749996915790978);

ALTER TABLE _rowtide_checkpoints ADD CONSTRAINT _rowtide_checkpoints_pkey PRIMARY KEY (pipeline, id, table_name);
ALTER TABLE _rowtide_errors ADD CONSTRAINT _rowtide_errors_pkey PRIMARY KEY (pipeline, table_name, key_id);
ALTER TABLE _rowtide_groups ADD CONSTRAINT _rowtide_groups_pkey PRIMARY KEY (pipeline, group_name);
ALTER TABLE _rowtide_pipelines ADD CONSTRAINT _rowtide_pipelines_pkey PRIMARY KEY (pipeline);
ALTER TABLE _rowtide_ranges ADD CONSTRAINT _rowtide_ranges_pkey PRIMARY KEY (pipeline, table_name, number);
ALTER TABLE _rowtide_rehearsals ADD CONSTRAINT _rowtide_rehearsals_pkey PRIMARY KEY (pipeline, table_id, part);
ALTER TABLE _rowtide_tables ADD CONSTRAINT _rowtide_tables_pkey PRIMARY KEY (pipeline, table_name);
ALTER TABLE _rowtide_targets ADD CONSTRAINT _rowtide_targets_pkey PRIMARY KEY (id);
ALTER TABLE _rowtide_tombstones ADD CONSTRAINT _rowtide_tombstones_pkey PRIMARY KEY (target_id, key_id);
ALTER TABLE _rowtide_tombstones ADD CONSTRAINT _rowtide_tombstones_target_id_version_key_id_key UNIQUE (target_id, version, key_id);
ALTER TABLE _rowtide_workers ADD CONSTRAINT _rowtide_workers_pkey PRIMARY KEY (pipeline, id);
ALTER TABLE accounts ADD CONSTRAINT accounts_pkey PRIMARY KEY (id);
ALTER TABLE keyless ADD CONSTRAINT keyless_pkey PRIMARY KEY (_rowtide_key);
ALTER TABLE logged ADD CONSTRAINT logged_pkey PRIMARY KEY (id);
ALTER TABLE people ADD CONSTRAINT people_pkey PRIMARY KEY (id);
ALTER TABLE plain ADD CONSTRAINT plain_pkey PRIMARY KEY (id);
ALTER TABLE visits ADD CONSTRAINT visits_pkey PRIMARY KEY (id);
