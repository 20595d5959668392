-- `[directory]`: users, members and grants that are listed by the application's own queries.

-- Makes the listed rows of these tenants (null is all) equal to the queries' rows, and returns the difference.
-- A row that names nobody or nothing is left out. An unknown effect denies, and an unknown capability is `read`.
create or replace function rowcast.relist(tenants text[], users jsonb[], members jsonb[], grants jsonb[])
returns table (access_table text, of_tenant text, before text, after text)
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
        insert into rowcast.grants (id, tenant, subject, resource, record, effect, capability, filter, is_listed, made_xid)
        select d.id, tenant, subject, r.name, spelt, effect, capability, filter, true, null
        from differing d left join rowcast.resources r on r.name = split_part(target, '/', 1) and r.is_served,
            lateral (select case when r.name is not null and rowcast.is_id(record)
                then rowcast.canonical_id(r, record) end as spelt offset 0) s
        where target = '*' or r.name is not null and (record is null or spelt is not null)
        returning *
    )
    select 'grants', tenant, to_json(gone)::text, null from gone
    union all
    select 'grants', tenant, null, to_json(put)::text from put;
end $$;

-- What a failing query lists: no users, and a deny on everything for those who came from `put_user`.
create or replace function rowcast.lock_out(tenants text[])
returns table (access_table text, of_tenant text, before text, after text)
language plpgsql set plan_cache_mode = force_custom_plan as $$
begin
    return query select * from rowcast.relist(tenants, '{}', '{}', array(
        select distinct jsonb_build_object('tenant', tenant, 'subject', 'everyone', 'target', '*', 'effect', 'deny')
        from rowcast.users where not is_listed and (tenants is null or tenant = any (tenants))));
end $$;

-- Tokens that were made by the time of `until`, leaving out the transactions in `later`.
create or replace function rowcast.tokens_made_by(until pg_snapshot, later text[]) returns setof rowcast.tokens
language sql stable as $$
    select * from rowcast.tokens
    where made_xid is null or pg_visible_in_snapshot(made_xid, until) and made_xid <> all (later::xid8[])
$$;

-- Revokes tokens whose user is known to have gone, so that the next holder of that id does not revive them.
create or replace function rowcast.revoke_tokens(ids text[])
returns table (access_table text, of_tenant text, before text, after text) language sql as $$
    with gone as (delete from rowcast.tokens where id = any (ids) returning id, tenant, expires_at),
    grants as (delete from rowcast.grants g using gone where g.tenant = gone.tenant and g.subject = 'tokens/' || gone.id)
    select 'tokens', tenant, to_json(gone)::text, null from gone
$$;

-- Where that is not known, their allows are suspended, which can be undone.
create or replace function rowcast.suspend_tokens(ids text[])
returns table (access_table text, of_tenant text, before text, after text) language sql as $$
    update rowcast.grants g set is_suspended = true
    from rowcast.tokens t
    where t.id = any (ids) and g.tenant = t.tenant and g.subject = 'tokens/' || t.id
        and g.effect = 'allow' and not g.is_suspended and not g.is_listed
    returning 'grants', g.tenant, (to_jsonb(g) || '{"is_suspended": false}')::text, null
$$;

-- Any id in the table of users may now be another person's, just as if it had been truncated.
create or replace function rowcast.note_replaced_users(of_table text) returns void language sql as $$
    insert into rowcast.outbox (op, layout) select 'T', id from rowcast.layouts where is_directory and source = of_table limit 1;
    select rowcast.refresh_directory();
$$;
