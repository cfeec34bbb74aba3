-- The Objects that belong to the tables or views in `given`.
attached(label, statement, comes_first, "column", why) AS (
    WITH c AS (SELECT pg_class.*, oid::regclass AS name FROM given JOIN pg_class USING (oid)),
    a AS (
        SELECT pg_attribute.*, typcollation, typstorage, format('ALTER TABLE %s ALTER COLUMN %I', c.name, attname) AS alteration
        FROM c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
        WHERE attnum > 0 AND NOT attisdropped AND relkind IN ('r', 'p'))
    SELECT format('the collation %s of %I', attcollation::regcollation, attname),
        format('%s TYPE %s COLLATE %s;', alteration, format_type(atttypid, atttypmod), attcollation::regcollation),
        true, attname::text, NULL
    FROM a WHERE attcollation <> typcollation
    UNION ALL
    SELECT format('%s of %I', setting, attname), format('%s SET %s;', alteration, setting), false, attname, NULL
    FROM a, unnest(ARRAY[
        CASE WHEN attstorage <> typstorage THEN
            'STORAGE ' || ('{"p": "PLAIN", "e": "EXTERNAL", "m": "MAIN", "x": "EXTENDED"}'::json ->> attstorage::text) END,
        'COMPRESSION ' || ('{"p": "pglz", "l": "lz4"}'::json ->> (to_jsonb(a) ->> 'attcompression')),
        'STATISTICS ' || nullif(attstattarget, -1),
        '(' || array_to_string(attoptions, ', ') || ')'
    ]) setting WHERE setting IS NOT NULL
    UNION ALL
    SELECT setting, format('ALTER TABLE %s %s;', name, setting), false, NULL, NULL
    FROM c, unnest(ARRAY[
        'SET (' || array_to_string(reloptions, ', ') || ')',
        (SELECT 'SET (toast.' || array_to_string(reloptions, ', toast.') || ')' FROM pg_class WHERE oid = c.reltoastrelid),
        CASE relpersistence WHEN 'u' THEN 'SET UNLOGGED' END,
        CASE relreplident WHEN 'f' THEN 'REPLICA IDENTITY FULL' WHEN 'n' THEN 'REPLICA IDENTITY NOTHING' END,
        (SELECT format('REPLICA IDENTITY USING INDEX %s', indexrelid::regclass) FROM pg_index WHERE indrelid = c.oid AND indisreplident),
        (SELECT format('CLUSTER ON %s', indexrelid::regclass) FROM pg_index WHERE indrelid = c.oid AND indisclustered),
        CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END
    ]) setting WHERE setting IS NOT NULL AND relkind IN ('r', 'p')
    UNION ALL
    SELECT format('the trigger %I on %s', tgname, name),
        concat(pg_get_triggerdef(t.oid, true), ';', (
            SELECT format(' ALTER TABLE %s %s TRIGGER %I;', name, state, tgname)
            FROM json_each_text('{"D": "DISABLE", "R": "ENABLE REPLICA", "A": "ENABLE ALWAYS"}') states(code, state)
            WHERE code = tgenabled::text)),
        false, NULL, NULL
    FROM c JOIN pg_trigger t ON tgrelid = c.oid WHERE NOT tgisinternal
    UNION ALL
    SELECT format('the rule %I on %s', rulename, name),
        CASE WHEN ev_enabled = 'O' THEN pg_get_ruledef(r.oid, true) END, false, NULL, NULL
    FROM c JOIN pg_rewrite r ON ev_class = c.oid WHERE ev_type <> '1'
    UNION ALL
    SELECT format('the policy %I on %s', polname, name),
        concat(format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', polname, name,
                CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                '{"r": "SELECT", "a": "INSERT", "w": "UPDATE", "d": "DELETE", "*": "ALL"}'::json ->> polcmd::text,
                (SELECT string_agg(CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ') FROM unnest(polroles) role)),
            ' USING (' || pg_get_expr(polqual, polrelid) || ')',
            ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')', ';'),
        false, NULL, NULL
    FROM c JOIN pg_policy ON polrelid = c.oid
    UNION ALL
    SELECT format('the default of %s.%I', name, attname),
        format('ALTER VIEW %s ALTER COLUMN %I SET DEFAULT %s;', name, attname, pg_get_expr(adbin, adrelid)), false, NULL, NULL
    FROM c JOIN pg_attrdef ON adrelid = c.oid JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE relkind = 'v'
    UNION ALL
    SELECT format('the statistics %I', stxname),
        format('CREATE STATISTICS %s;', substr(pg_get_statisticsobjdef(s.oid), length(format('CREATE STATISTICS %s.', stxnamespace::regnamespace)) + 1)),
        false, NULL, NULL
    FROM c JOIN pg_statistic_ext s ON stxrelid = c.oid
    UNION ALL
    SELECT format('the index %s', indexrelid::regclass), pg_get_indexdef(indexrelid, 0, true) || ';', false, NULL, NULL
    FROM c JOIN pg_index ON indrelid = c.oid WHERE relkind = 'm'
    UNION ALL
    SELECT format('the storage parameters of %I', conname),
        format('ALTER INDEX %I SET (%s);', conname, array_to_string(x.reloptions, ', ')), false, NULL, NULL
    FROM c JOIN pg_constraint ON conrelid = c.oid JOIN pg_class x ON x.oid = conindid
    WHERE contype IN ('p', 'u') AND x.reloptions IS NOT NULL
    UNION ALL
    SELECT format('the name of the constraint %I', conname),
        format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I;', name, usual, conname), false, attname, NULL
    FROM c JOIN pg_constraint ON conrelid = c.oid JOIN a ON attrelid = c.oid AND attnum = conkey[1],
    format('%s_%s_not_null', relname, attname) usual
    WHERE contype = 'n' AND conname <> usual AND length(usual) < 64
    UNION ALL
    SELECT format('the comment on %s', what), format('COMMENT ON %s IS %L;', what, description), false, NULL, NULL
    FROM (
        SELECT 'pg_constraint'::regclass, k.oid, 0, format('CONSTRAINT %I ON %s', conname, name) FROM c JOIN pg_constraint k ON conrelid = c.oid
        UNION ALL SELECT 'pg_class', indexrelid, 0, format('INDEX %s', indexrelid::regclass) FROM c JOIN pg_index ON indrelid = c.oid
        UNION ALL SELECT 'pg_trigger', t.oid, 0, format('TRIGGER %I ON %s', tgname, name) FROM c JOIN pg_trigger t ON tgrelid = c.oid
        UNION ALL SELECT 'pg_policy', p.oid, 0, format('POLICY %I ON %s', polname, name) FROM c JOIN pg_policy p ON polrelid = c.oid
        UNION ALL SELECT 'pg_rewrite', r.oid, 0, format('RULE %I ON %s', rulename, name) FROM c JOIN pg_rewrite r ON ev_class = c.oid
        UNION ALL SELECT 'pg_class', c.oid, attnum, format('COLUMN %s.%I', name, attname) FROM c JOIN pg_attribute ON attrelid = c.oid
            WHERE relkind IN ('v', 'm') AND attnum > 0
    ) commented(class, oid, part, what)
    JOIN pg_description ON (classoid, objoid, objsubid) = (class, oid, part)
    UNION ALL
    SELECT format('the index %s', indexrelid::regclass), NULL, false, NULL, 'it is invalid in the source'
    FROM c JOIN pg_index ON indrelid = c.oid WHERE NOT indisvalid
    UNION ALL
    SELECT label, NULL, false, NULL, 'rowtide makes an ordinary table, and puts all the rows there'
    FROM c, LATERAL (
        SELECT 'its partitioning by ' || pg_get_partkeydef(c.oid) WHERE relkind = 'p'
        UNION ALL SELECT format('its inheritance from %s', inhparent::regclass) FROM pg_inherits WHERE inhrelid = c.oid
        UNION ALL SELECT concat(format('the partition %s', relid), ', with its own ' || (
            SELECT string_agg(DISTINCT own, ', ') FROM (
                SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class x ON x.oid = indexrelid WHERE indrelid = relid AND NOT x.relispartition
                UNION ALL SELECT conname FROM pg_constraint WHERE conrelid = relid AND conislocal AND contype <> 'n'
                UNION ALL SELECT tgname FROM pg_trigger WHERE tgrelid = relid AND NOT tgisinternal AND tgparentid = 0) owned(own)))
            FROM pg_partition_tree(c.oid) WHERE level > 0
        UNION ALL SELECT format('its tablespace %I', spcname) FROM pg_tablespace WHERE oid = reltablespace
        UNION ALL SELECT format('its access method %I', amname) FROM pg_am WHERE oid = relam AND amname <> 'heap'
        UNION ALL SELECT format('its type %s', reloftype::regtype) WHERE reloftype <> 0
    ) named(label)
)
