-- Records' ids in SQL. `model::path` spells them the same way in Rust.

-- A composite key's parts are joined by commas, with `%` and `,` in a part escaped.
create or replace function rowcast.join_key(parts text[]) returns text language sql immutable
return case when cardinality(parts) = 1 then parts[1] else array_to_string(
    array(select replace(replace(part, '%', '%25'), ',', '%2C') from unnest(parts) part), ',') end;

create or replace function rowcast.split_key(id text, parts integer) returns text[] language sql immutable
return case when parts = 1 then array[id] else
    array(select replace(replace(part, '%2C', ','), '%25', '%') from string_to_table(id, ',') part) end;

-- SQL for a value as an id spells it. `to_json` would run the cast of whoever owns a type that is not built in.
create or replace function rowcast.id_sql(value text, type_name text) returns text language sql immutable
return format(case when strpos(type_name, '.') = 0 then 'to_json(%s) #>> ''{}''' else 'concat(%s)' end, value);

-- The id as a record would show it, so that an upper-case uuid cannot make a deny miss. Null if none could have it.
create or replace function rowcast.canonical_id(target rowcast.resources, id text) returns text
language plpgsql set timezone = 'UTC' set datestyle = 'ISO' set bytea_output = 'hex' as $$
declare
    parts text[];
    part text;
begin
    if target.key_types <@ '{text,character varying}' and cardinality(target.key_types) = 1
        or target.key_types in ('{integer}', '{bigint}') and id ~ '^[1-9][0-9]{0,8}$'
        or target.key_types = '{uuid}' and id ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
    then
        return id;
    end if;
    parts := rowcast.split_key(id, cardinality(target.key_types));
    if cardinality(parts) <> cardinality(target.key_types) then
        return null;
    end if;
    begin
        for n in 1 .. cardinality(parts) loop
            execute 'select ' || rowcast.id_sql(format('%L::%s', parts[n], target.key_types[n]), target.key_types[n])
            into part;
            parts[n] := part;
        end loop;
    exception when data_exception then
        return null;
    end;
    return rowcast.join_key(parts);
end $$;

-- Whether the record is in this tenant now. Another tenant's record of that id is not the grant's.
create or replace function rowcast.record_exists(target rowcast.resources, id text, tenant text) returns boolean
language plpgsql as $$
declare
    parts text[];
    conditions text[];
    placement text;
begin
    loop
        parts := rowcast.split_key(id, cardinality(target.key_types));
        conditions := '{}';
        for n in 1 .. cardinality(parts) loop
            conditions[n] := format('%I = %L::%s', target.key_columns[n], parts[n], target.key_types[n]);
        end loop;
        execute format('select %s from %s where %s',
            case when target.fixed_tenant is null then format('concat(%I)', target.placement_column)
                else quote_literal(target.fixed_tenant) end,
            target.relation, array_to_string(conditions, ' and '))
        into placement;
        if target.parent is null then
            return coalesce(placement = tenant, false);
        end if;
        target := (select r from rowcast.resources r where r.name = target.parent);
        id := rowcast.canonical_id(target, placement);
        if id is null then
            return false;
        end if;
    end loop;
end $$;
