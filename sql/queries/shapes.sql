-- One JSON `Shape` for each table in $1, or null where it is gone. It must work before the rowcast schema exists.
-- A cast to `json` is code of the type's owner, so it is used only where that role has this one's privileges.
with cast_to_json as (
    select castsource as oid from pg_cast join pg_type t on t.oid = castsource
    where casttarget = 'json'::regtype and castmethod = 'f' and castsource >= 16384 and typtype not in ('c', 'd')
        and pg_has_role(typowner, current_user, 'member'))
select (
    select json_build_object(
        'oid', c.oid::bigint,
        'name', qualified.name,
        'row_security', row_security_active(c.oid),
        'has_parent', exists (select from pg_inherits where inhrelid = c.oid),
        'types', array(
            with recursive used (oid) as (
                select atttypid from pg_attribute where attrelid = c.oid and attnum > 0
                union
                select inner_type from used join pg_type t using (oid), lateral (
                    values (typbasetype), (typelem)
                    union all select atttypid from pg_attribute where attrelid = typrelid and attnum > 0) i (inner_type))
            select json_build_object(
                'oid', oid::bigint, 'kind', typtype, 'base', typbasetype::bigint, 'relation', typrelid::bigint,
                'element', case when typcategory = 'A' then typelem::bigint else 0 end, 'delimiter', typdelim,
                'has_cast', oid in (table cast_to_json),
                'members', array(
                    select json_build_array(attname, atttypid::bigint) from pg_attribute
                    where attrelid = typrelid and attnum > 0 and not attisdropped order by attnum))
            from used join pg_type using (oid) order by oid),
        'columns', array(
            select json_build_object(
                'name', a.attname, 'number', a.attnum, 'stamp', a.xmin::text,
                'settings', concat_ws(' ', a.attacl, a.attstattarget, a.attidentity, a.attstorage, a.attcompression, a.attoptions,
                    (select d.oid from pg_attrdef d where d.adrelid = c.oid and d.adnum = a.attnum)),
                'type_oid', a.atttypid::bigint, 'is_fixed_width', a.attlen > 0,
                'kind', case
                    when element.oid = 'bool'::regtype then 'boolean'
                    when element.oid in ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) then 'integer'
                    when element.oid = 'numeric'::regtype then 'decimal'
                    when element.oid in ('float4'::regtype, 'float8'::regtype) then 'float'
                    when element.oid in ('text'::regtype, 'varchar'::regtype) then 'text'
                    when element.oid = 'uuid'::regtype then 'uuid'
                    when element.oid in ('timestamptz'::regtype, 'timestamp'::regtype, 'date'::regtype) then 'time'
                    when element.oid in ('json'::regtype, 'jsonb'::regtype) or element.typtype in ('c', 'd')
                        or element.oid in (table cast_to_json)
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
                        'name', tgname, 'stamp', t.xmin::text, 'mode', tgenabled, 'function', proname,
                        'has_argument', tgnargs > 0)
                    from pg_trigger t join pg_proc f on f.oid = tgfoid
                    where tgrelid = p.oid and pronamespace = to_regnamespace('rowcast') order by tgname))
            from tree join pg_class p using (oid) order by depth, p.oid))
    from pg_class c, format('%s.%I', c.relnamespace::regnamespace, c.relname) as qualified (name)
    where c.oid = wanted.oid
)::text as shape
from unnest($1::oid[]) with ordinality as wanted (oid, place)
order by place
