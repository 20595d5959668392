-- One JSON `Shape` for each name in $1. It must work before the rowcast schema exists.
select (
    select json_build_object(
        'oid', c.oid::bigint,
        'name', qualified.name,
        'row_security', row_security_active(c.oid),
        -- As rowcast.column_fingerprint computes it.
        'fingerprint', (
            select coalesce(sum(hashtext(xmin::text) # attnum), 0) from pg_attribute where attrelid = c.oid and attnum > 0),
        'columns', array(
            select json_build_object(
                'name', a.attname, 'number', a.attnum, 'stamp', a.xmin::text,
                'kind', case
                    when element.oid = 'bool'::regtype then 'boolean'
                    when element.oid in ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) then 'integer'
                    when element.oid = 'numeric'::regtype then 'decimal'
                    when element.oid in ('float4'::regtype, 'float8'::regtype) then 'float'
                    when element.oid in ('text'::regtype, 'varchar'::regtype) then 'text'
                    when element.oid = 'uuid'::regtype then 'uuid'
                    when element.oid in ('timestamptz'::regtype, 'timestamp'::regtype, 'date'::regtype) then 'time'
                    when element.oid in ('json'::regtype, 'jsonb'::regtype) or element.typtype in ('c', 'd')
                        or exists (select from pg_cast where castsource = element.oid and casttarget = 'json'::regtype)
                        then 'json'
                    else 'label' end,
                'is_array', base.typcategory = 'A',
                'base_type', case when base.typnamespace = 'pg_catalog'::regnamespace then format_type(base.oid, -1)
                    else format('%s.%I', base.typnamespace::regnamespace, base.typname) end,
                'declared_type', format_type(a.atttypid, a.atttypmod),
                'nullable', not a.attnotnull,
                'has_default', a.atthasdef or a.attidentity <> '',
                'generated', a.attgenerated <> '' or a.attidentity = 'a')
            from pg_attribute a
            cross join lateral (
                with recursive chain as (
                    select * from pg_type where oid = a.atttypid
                    union all
                    select t.* from pg_type t join chain on t.oid = chain.typbasetype)
                select * from chain where typtype <> 'd') base
            join pg_type element on element.oid = case when base.typcategory = 'A' then base.typelem else base.oid end
            -- A trigger's image lacks a virtual generated column's value.
            where a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped and a.attgenerated <> 'v'
            order by a.attnum),
        'parts', array(
            with recursive tree (oid, attached_by, depth) as (
                select c.oid, null::text, 0
                union all
                select inhrelid, i.xmin::text, depth + 1 from pg_inherits i join tree on inhparent = tree.oid)
            select json_build_object(
                'oid', p.oid::bigint, 'name', format('%s.%I', p.relnamespace::regnamespace, p.relname),
                'kind', p.relkind, 'is_partition', p.relispartition, 'file', p.relfilenode::bigint,
                'attached_by', attached_by,
                'created_by', coalesce((select xmin::text from pg_type where oid = p.reltype), ''),
                'triggers', array(
                    select json_build_object(
                        'name', tgname, 'stamp', xmin::text,
                        'is_sound', tgenabled = 'A' and tgargs = convert_to(qualified.name, getdatabaseencoding()) || '\x00'::bytea)
                    from pg_trigger where tgrelid = p.oid and starts_with(tgname, 'rowcast_') order by tgname))
            from tree join pg_class p using (oid) order by depth, p.oid))
    from pg_class c, format('%s.%I', c.relnamespace::regnamespace, c.relname) as qualified (name)
    where c.oid = to_regclass(wanted.name)
)::text
from unnest($1) with ordinality as wanted (name, place)
order by place
