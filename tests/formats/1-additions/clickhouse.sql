-- A ClickHouse target of the table `plain` in source.sql, whose row 3 was deleted.

CREATE TABLE _rowtide_targets (id String, table_name String, pipeline String, source_table String, instance String,
    origin String) ENGINE = ReplacingMergeTree ORDER BY id;

INSERT INTO _rowtide_targets VALUES
  ('97f35baadb09608d','fx.plain','default','public.plain','09361d6271cb1c25:afa2a9d395c8437','created');

CREATE TABLE plain (id Int32, note Nullable(String), _rowtide_version Int64, _rowtide_deleted UInt8)
    ENGINE = ReplacingMergeTree(_rowtide_version, _rowtide_deleted) ORDER BY id
    SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

INSERT INTO plain VALUES (1, 'first', 1749996944838008, 0), (2, 'first', 1749996944838008, 0), (3, NULL, 1749996946499893, 1);

CREATE VIEW plain_current AS SELECT * EXCEPT (_rowtide_version, _rowtide_deleted, _rowtide_key) FROM plain FINAL
    COMMENT 'The current rows. Kept by rowtide.';
