-- The SchemaDefinition of the current schema, as JSON. `own` lists its objects, and `attached` is about its views.
SELECT json_strip_nulls(json_build_object(
    'sequences', (
        SELECT json_agg(json_build_object(
            'id', seqrelid::text,
            'name', json_build_object('schema', n.nspname, 'name', c.relname),
            'data_type', format_type(seqtypid, NULL),
            'start', seqstart, 'increment', seqincrement, 'least', seqmin, 'greatest', seqmax, 'cache', seqcache, 'cycles', seqcycle,
            'owner', CASE WHEN attname IS NOT NULL THEN json_build_array(json_build_object('schema', n.nspname, 'name', t.relname), attname) END,
            'identity', CASE WHEN deptype = 'i' THEN CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END END,
            'next', CASE
                WHEN has_sequence_privilege(seqrelid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') THEN substring(
                    query_to_xml(format('SELECT last_value::numeric + is_called::int * %s n FROM %s', seqincrement, seqrelid::regclass), true, true, '')::text
                    FROM '<n>(-?[0-9]+)</n>')::numeric
                WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') THEN
                    coalesce(pg_sequence_last_value(seqrelid)::numeric + seqincrement, seqstart) END,
            'grant', format('GRANT SELECT ON ALL SEQUENCES IN SCHEMA %I TO %I;', n.nspname, current_user)
        ) ORDER BY n.nspname, c.relname)
        FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = seqrelid AND refclassid = classid AND deptype IN ('a', 'i')
        LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid LEFT JOIN pg_class t ON t.oid = attrelid
        WHERE c.relpersistence <> 't'
            AND NOT EXISTS (SELECT FROM pg_depend e WHERE e.classid = 'pg_class'::regclass AND e.objid = seqrelid AND e.deptype = 'e')),
    'objects', (SELECT json_agg(objects ORDER BY place, oid) FROM (
        SELECT 1, oid, format('the extension %I', extname),
            concat(format('CREATE EXTENSION IF NOT EXISTS %I', extname), ' SCHEMA ' || nullif(extnamespace::regnamespace::text, quote_ident(current_schema())), ' CASCADE;'),
            true, NULL::text, NULL::text
        FROM pg_extension WHERE extname <> 'plpgsql'
        UNION ALL
        SELECT 2, oid, format('the collation %I', collname),
            CASE WHEN collprovider = 'i' AND to_jsonb(c) ->> 'collicurules' IS NULL THEN
                format('CREATE COLLATION %I (provider = icu, locale = %L, deterministic = %s);', collname,
                    coalesce(to_jsonb(c) ->> 'colllocale', to_jsonb(c) ->> 'colliculocale', collcollate), collisdeterministic::text) END,
            true, NULL, NULL
        FROM own JOIN pg_collation c USING (oid) WHERE class = 'pg_collation'::regclass
        UNION ALL
        SELECT 3, t.oid, label, statement, true, NULL, NULL
        FROM own JOIN pg_type t USING (oid), LATERAL (
            SELECT format('the type %s', t.oid::regtype), CASE typtype
                WHEN 'd' THEN format('CREATE DOMAIN %I AS %s;', typname, format_type(typbasetype, typtypmod))
                WHEN 'e' THEN format('CREATE TYPE %I AS ENUM (%s);', typname,
                    (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid)) END
            UNION ALL
            SELECT format('the collation of the domain %s', t.oid::regtype), NULL FROM pg_type b
            WHERE b.oid = t.typbasetype AND b.typcollation <> t.typcollation
        ) made(label, statement)
        WHERE class = 'pg_type'::regclass
        UNION ALL
        SELECT 4, oid, format('the routine %s', oid::regprocedure),
            CASE WHEN prokind <> 'a' THEN (
                SELECT overlay(printed PLACING '' FROM strpos(printed, schema) FOR length(schema)) || ';'
                FROM pg_get_functiondef(oid) printed, format('%s.', pronamespace::regnamespace) schema)
            ELSE (
                SELECT concat(format('CREATE AGGREGATE %I(%s) (SFUNC = %s, STYPE = %s', proname,
                        pg_get_function_arguments(oid), aggtransfn, aggtranstype::regtype),
                    ', FINALFUNC = ' || nullif(aggfinalfn::text, '-'), ', INITCOND = ' || quote_literal(agginitval), ');')
                FROM pg_aggregate WHERE aggfnoid = oid AND aggkind = 'n' AND pronargs > 0 AND aggcombinefn = 0 AND aggmtransfn = 0
                    AND aggsortop = 0 AND NOT aggfinalextra) END,
            true, NULL, NULL
        FROM own JOIN pg_proc USING (oid) WHERE class = 'pg_proc'::regclass
        UNION ALL
        SELECT 5, t.oid, format('%s of the domain %s', label, t.oid::regtype), format('ALTER DOMAIN %s %s;', t.oid::regtype, change), true, NULL, NULL
        FROM own JOIN pg_type t USING (oid), LATERAL (
            SELECT 'the default', 'SET DEFAULT ' || pg_get_expr(typdefaultbin, 0) WHERE typdefaultbin IS NOT NULL
            UNION ALL SELECT 'NOT NULL', 'SET NOT NULL' WHERE typnotnull
            UNION ALL SELECT format('the check %I', conname), format('ADD CONSTRAINT %I %s', conname, pg_get_constraintdef(oid))
                FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'
        ) changes(label, change)
        WHERE class = 'pg_type'::regclass AND typtype = 'd'
        UNION ALL
        SELECT 6, oid, format('the %s %I', lower(noun), relname),
            CASE WHEN relkind IN ('v', 'm') THEN concat(format('CREATE %s %I', noun, relname),
                ' WITH (' || array_to_string(reloptions, ', ') || ')', ' AS', rtrim(pg_get_viewdef(oid), ';'),
                CASE WHEN NOT relispopulated THEN ' WITH NO DATA' END, ';') END,
            false, relname, CASE WHEN relkind NOT IN ('v', 'm') THEN 'it is not synced' END
        FROM own JOIN pg_class USING (oid), json_extract_path_text('{"v": "VIEW", "m": "MATERIALIZED VIEW", "r": "TABLE", "p": "TABLE", "f": "FOREIGN TABLE"}', relkind::text) noun
        WHERE class = 'pg_class'::regclass AND noun IS NOT NULL AND NOT relispartition AND relname NOT LIKE '!_rowtide!_%' ESCAPE '!'
        UNION ALL
        SELECT 7, 0, label, statement, false, NULL, why FROM attached
        UNION ALL
        SELECT 8, own.oid, format('the comment on %s', what), format('COMMENT ON %s IS %L;', what, description), false, NULL, NULL
        FROM own JOIN pg_description ON (classoid, objoid, objsubid) = (class, oid, 0), LATERAL (
            SELECT CASE relkind WHEN 'v' THEN 'VIEW ' WHEN 'm' THEN 'MATERIALIZED VIEW ' WHEN 'S' THEN 'SEQUENCE ' END || oid::regclass
                FROM pg_class WHERE class = 'pg_class'::regclass AND oid = own.oid
            UNION ALL SELECT 'ROUTINE ' || own.oid::regprocedure WHERE class = 'pg_proc'::regclass
            UNION ALL SELECT 'TYPE ' || own.oid::regtype WHERE class = 'pg_type'::regclass
        ) commented(what) WHERE what IS NOT NULL
        UNION ALL
        SELECT 9, oid, 'the ' || pg_describe_object(class, oid, 0), NULL, false, NULL, NULL
        FROM (
            SELECT class, oid FROM own
            WHERE class <> ALL ('{pg_class, pg_type, pg_proc, pg_collation, pg_statistic_ext, pg_extension, pg_default_acl}'::regclass[])
            UNION ALL SELECT tableoid, oid FROM pg_event_trigger
            UNION ALL SELECT tableoid, oid FROM pg_publication WHERE pubname NOT LIKE 'rowtide%'
            UNION ALL SELECT tableoid, oid FROM pg_foreign_server
            UNION ALL SELECT tableoid, oid FROM pg_cast WHERE oid >= 16384
        ) others
        WHERE NOT EXISTS (SELECT FROM pg_depend WHERE classid = class AND objid = oid AND deptype IN ('e', 'i'))
        UNION ALL
        SELECT 10, oid, format('the schema %I', nspname), NULL, false, NULL, 'of other schemas, only the synced tables and what they need are carried over'
        FROM pg_namespace WHERE nspname NOT IN (current_schema(), 'information_schema') AND nspname NOT LIKE 'pg!_%' ESCAPE '!'
        UNION ALL
        SELECT 11, 0, 'the large objects', NULL, false, NULL, 'copy them with pg_dump --large-objects'
        WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
        UNION ALL
        -- A setting's value may be a secret.
        SELECT 12, 0, format('the database''s own setting of %s', split_part(setting, '=', 1)), NULL, false, NULL, 'psql lists it with \drds'
        FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) setting
        WHERE datname = current_database() AND setrole = 0
        UNION ALL
        SELECT 13, oid, 'the comment on the schema', NULL, false, NULL, NULL
        FROM pg_namespace WHERE nspname = current_schema() AND obj_description(oid, 'pg_namespace') <> 'standard public schema'
    ) objects(place, oid, label, statement, comes_first, relation, why))
))
