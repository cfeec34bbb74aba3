-- The TableDefinition of the table in `given`, as JSON. `attached` is in attached.sql.
SELECT json_strip_nulls(json_build_object(
    'comment', obj_description(c.oid, 'pg_class'),
    'owner', c.relowner::regrole,
    'objects', (SELECT json_agg(attached) FROM attached),
    'sequences', (
        SELECT json_agg(DISTINCT refobjid::text) FROM pg_attrdef d
        JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid JOIN pg_sequence ON seqrelid = refobjid
        WHERE adrelid = c.oid),
    'columns', (
        SELECT json_agg(json_build_object(
            'name', attname,
            'is_required', attnotnull,
            'default', CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END,
            'generated', CASE WHEN attgenerated <> '' THEN
                json_build_object('expression', pg_get_expr(adbin, adrelid), 'is_stored', attgenerated = 's') END,
            'numbering', (
                SELECT json_build_object('sequence', seqrelid::text) FROM pg_sequence WHERE seqrelid IN (
                    SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid
                        AND refobjid = attrelid AND refobjsubid = attnum AND deptype = 'i'
                    UNION ALL
                    SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
                        AND pg_get_expr(adbin, adrelid) = format('nextval(%L::regclass)', refobjid::regclass))),
            'on_update', (
                SELECT tgname FROM pg_trigger
                WHERE tgrelid = c.oid AND tgname LIKE 'on!_update!_%' ESCAPE '!' AND tgname = left('on_update_' || attname, 63)),
            'comment', col_description(attrelid, attnum),
            'ignores_case', (SELECT typname = 'citext' FROM pg_type WHERE oid = atttypid)
                OR EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic)
        ) ORDER BY attnum)
        FROM pg_attribute LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
    'indexes', (
        SELECT json_agg(json_build_object(
            'name', x.relname,
            'role', CASE k.contype WHEN 'p' THEN 'primary' WHEN 'u' THEN 'unique_constraint' WHEN 'x' THEN 'exclusion'
                ELSE CASE WHEN indisunique THEN 'unique' ELSE 'plain' END END,
            'native', coalesce(pg_get_constraintdef(k.oid), substr(printed, strpos(printed, head) + length(head) - 6)),
            'parts', (
                SELECT json_agg(json_build_object(
                    'column', attname,
                    'expression', CASE WHEN attname IS NULL THEN pg_get_indexdef(indexrelid, n, false) END,
                    'is_descending', indoption[n - 1] & 1 = 1
                ) ORDER BY n)
                FROM generate_series(1, indnkeyatts) n
                LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[n - 1]),
            'predicate', pg_get_expr(indpred, indrelid),
            'method', CASE WHEN amname NOT IN ('btree', 'hash') THEN amname END,
            'options', array_remove(ARRAY[
                CASE WHEN indnatts > indnkeyatts THEN 'INCLUDE' END,
                CASE WHEN NOT indimmediate THEN 'DEFERRABLE' END,
                CASE WHEN to_jsonb(i) ->> 'indnullsnotdistinct' = 'true' THEN 'NULLS NOT DISTINCT' END,
                CASE WHEN indoption::int2[] && '{1,2}' THEN 'the place of NULLs' END,
                CASE WHEN x.reloptions IS NOT NULL THEN 'the storage parameters' END,
                CASE WHEN amname = 'btree' AND EXISTS (
                    SELECT FROM pg_opclass WHERE oid = ANY (indclass::oid[]) AND NOT opcdefault) THEN 'the operator class' END,
                CASE WHEN EXISTS (
                    SELECT FROM unnest(indkey::int2[], indcollation::oid[]) p(number, collated)
                    JOIN pg_attribute ON attrelid = indrelid AND attnum = number
                    WHERE collated <> attcollation) THEN 'the collation' END
            ], NULL),
            'columns', (
                SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute
                WHERE attrelid = indrelid AND attnum > 0 AND (attnum = ANY (indkey::int2[]) OR attnum IN (
                    SELECT refobjsubid FROM pg_depend
                    WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refobjid = indrelid)))
        ) ORDER BY NOT indisprimary, x.relname)
        FROM pg_index i JOIN pg_class x ON x.oid = indexrelid JOIN pg_am am ON am.oid = x.relam
        LEFT JOIN pg_constraint k ON k.conindid = indexrelid AND k.conrelid = c.oid AND k.contype IN ('p', 'u', 'x'),
        pg_get_indexdef(indexrelid) printed,
        format('%s.%I USING ', c.relnamespace::regnamespace, c.relname) head
        WHERE indrelid = c.oid AND indisvalid),
    'checks', (
        SELECT json_agg(json_build_object(
            'name', conname,
            'expression', pg_get_expr(conbin, conrelid),
            'native', pg_get_constraintdef(k.oid),
            'is_validated', convalidated,
            'is_off', to_jsonb(k) ->> 'conenforced' IS NOT DISTINCT FROM 'false',
            'columns', (SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey))
        ) ORDER BY conname)
        FROM pg_constraint k WHERE conrelid = c.oid AND contype = 'c'),
    'foreign_keys', (
        SELECT json_agg(json_build_object(
            'name', conname,
            'columns', (
                SELECT json_agg(attname ORDER BY array_position(conkey, attnum)) FROM pg_attribute
                WHERE attrelid = conrelid AND attnum = ANY (conkey)),
            'parent', json_build_object('schema', n.nspname, 'name', p.relname),
            'parent_columns', (
                SELECT json_agg(attname ORDER BY array_position(confkey, attnum)) FROM pg_attribute
                WHERE attrelid = confrelid AND attnum = ANY (confkey)),
            'on_delete', actions ->> confdeltype::text,
            'on_update', actions ->> confupdtype::text,
            'set_columns', (
                SELECT json_agg(attname) FROM pg_attribute
                WHERE attrelid = conrelid AND to_jsonb(k) -> 'confdelsetcols' @> to_jsonb(attnum)),
            'matches_fully', confmatchtype = 'f',
            'deferral', CASE WHEN condeferred THEN 'DEFERRABLE INITIALLY DEFERRED' WHEN condeferrable THEN 'DEFERRABLE' END,
            'validation', CASE WHEN to_jsonb(k) ->> 'conenforced' = 'false' THEN 'off'
                WHEN convalidated THEN 'done' ELSE 'skipped' END
        ) ORDER BY conname)
        FROM pg_constraint k JOIN pg_class p ON p.oid = confrelid JOIN pg_namespace n ON n.oid = p.relnamespace,
        json_build_object('a', 'NO ACTION', 'r', 'RESTRICT', 'c', 'CASCADE', 'n', 'SET NULL', 'd', 'SET DEFAULT') actions
        WHERE conrelid = c.oid AND contype = 'f' AND conparentid = 0)
))
FROM given JOIN pg_class c USING (oid)
