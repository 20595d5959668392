-- `[directory]`: users, members and grants that are listed by the application's own queries.

-- Notes a change to a watched table. The mark has no tenant, so every request waits to learn whether it mattered.
create or replace function rowcast.capture_watched() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into rowcast.outbox (op, source, old, new, seen)
    values ('W', tg_argv[0], to_json(old), to_json(new), pg_current_snapshot());
    if current_setting('rowcast.marked', true) is distinct from pg_current_xact_id()::text then
        insert into rowcast.access_marks (tenant) values ('');
        perform set_config('rowcast.marked', pg_current_xact_id()::text, true);
    end if;
    if rowcast.must_notify() then
        notify rowcast_outbox;
    end if;
    return null;
end $$;

-- The id as a record would show it, or null if no record could have it.
create or replace function rowcast.listed_record(target rowcast.resources, id text) returns text
language plpgsql as $$
begin
    if target.key_types <@ '{text,character varying}' and cardinality(target.key_types) = 1
        or target.key_types in ('{integer}', '{bigint}') and id ~ '^[1-9][0-9]{0,8}$'
        or target.key_types = '{uuid}' and id ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
    then
        return id;
    end if;
    begin
        return (rowcast.record_id(target, id)).canonical;
    exception when data_exception then
        return null;
    end;
end $$;

-- Makes the listed rows of these tenants (null is all) equal to the queries' rows, and returns the difference.
-- A row that names nobody or nothing is left out. An unknown effect denies, and an unknown capability is `read`.
create or replace function rowcast.relist(tenants text[], users jsonb[], members jsonb[], grants jsonb[])
returns table (source text, of_tenant text, before text, after text)
language plpgsql set plan_cache_mode = force_custom_plan set jit = off as $$
begin
    return query
    with wanted as (
        select distinct on (1, 2) u ->> 'tenant' as tenant, u ->> 'id' as id, u ->> 'display_name' as display_name,
            u ->> 'email' as email, coalesce(u -> 'superuser' = 'true', false) as superuser,
            nullif(u - '{tenant,id,display_name,email,superuser}'::text[], '{}') as attributes, true as is_listed
        from unnest(relist.users) u
        where rowcast.is_id(u ->> 'tenant') and rowcast.is_id(u ->> 'id')
            and (tenants is null or u ->> 'tenant' = any (tenants))
        order by 1, 2, 5, u
    ), present as (
        select * from rowcast.users where is_listed and (tenants is null or tenant = any (tenants))
    ), gone as (
        delete from rowcast.users u using (select tenant, id from present except select tenant, id from wanted) d
        where (u.tenant, u.id) = (d.tenant, d.id) returning u.*
    ), put as (
        insert into rowcast.users (table wanted except table present)
        on conflict on constraint users_pkey do update
        set (display_name, email, superuser, attributes, is_listed) =
            (excluded.display_name, excluded.email, excluded.superuser, excluded.attributes, true)
        returning *
    )
    select 'users', tenant, to_json(gone)::text, null from gone
    union all
    select 'users', tenant, (select to_json(u)::text from rowcast.users u where (u.tenant, u.id) = (put.tenant, put.id)),
        to_json(put)::text
    from put;

    return query
    with wanted as (
        select m ->> 'tenant' as tenant, m ->> 'user_id' as user_id, m ->> 'group_id' as group_id, true as is_listed
        from unnest(relist.members) m
        where rowcast.is_id(m ->> 'tenant') and rowcast.is_id(m ->> 'user_id') and rowcast.is_id(m ->> 'group_id')
            and (tenants is null or m ->> 'tenant' = any (tenants))
    ), present as (
        select * from rowcast.members where is_listed and (tenants is null or tenant = any (tenants))
    ), gone as (
        delete from rowcast.members m using (table present except table wanted) d
        where (m.tenant, m.user_id, m.group_id) = (d.tenant, d.user_id, d.group_id) returning m.*
    ), put as (
        insert into rowcast.members (table wanted except table present)
        on conflict on constraint members_pkey do update set is_listed = true returning *
    )
    select 'members', tenant, to_json(gone)::text, null from gone
    union all
    select 'members', tenant, null, to_json(put)::text from put;

    return query
    with given as (
        select distinct g ->> 'tenant' as tenant, g ->> 'subject' as subject, g ->> 'target' as target,
            case when coalesce(g ->> 'effect', 'allow') = 'allow' then 'allow' else 'deny' end as effect,
            case when g ->> 'capability' = 'write' then 'write' else 'read' end as capability, g ->> 'filter' as filter
        from unnest(relist.grants) g
        where rowcast.is_id(g ->> 'tenant') and octet_length(g ->> 'subject') <= 520 and g ->> 'target' is not null
            and (tenants is null or g ->> 'tenant' = any (tenants))
    ), wanted as (
        select 'listed-' || left(encode(rowcast.digest(given::text), 'hex'), 32) as id, given.*,
            substring(target from '^[^/]*/(.*)$') as record
        from given
    ), differing as (
        select present.id as present_id, wanted.*
        from (select id from rowcast.grants where is_listed and (tenants is null or tenant = any (tenants))) present
        full join wanted on wanted.id = present.id
        where present.id is null or wanted.id is null
    ), gone as (
        delete from rowcast.grants where id = any (array(select present_id from differing)) returning *
    ), put as (
        insert into rowcast.grants (id, tenant, subject, resource, record, effect, capability, filter, is_listed)
        select d.id, tenant, subject, r.name, spelt, effect, capability, filter, true
        from differing d left join rowcast.resources r on r.name = split_part(target, '/', 1),
            lateral (select case when r.name is not null and rowcast.is_id(record)
                then rowcast.listed_record(r, record) end as spelt offset 0) s
        where target = '*' or r.name is not null and (record is null or spelt is not null)
        returning *
    )
    select 'grants', tenant, to_json(gone)::text, null from gone
    union all
    select 'grants', tenant, null, to_json(put)::text from put;
end $$;

-- What a failing query lists: no users, and a deny on everything for those who came from `put_user`.
create or replace function rowcast.lock_out(tenants text[])
returns table (source text, of_tenant text, before text, after text)
language plpgsql set plan_cache_mode = force_custom_plan as $$
begin
    return query select * from rowcast.relist(tenants, '{}', '{}', array(
        select distinct jsonb_build_object('tenant', tenant, 'subject', 'everyone', 'target', '*', 'effect', 'deny')
        from rowcast.users where not is_listed and (tenants is null or tenant = any (tenants))));
end $$;
