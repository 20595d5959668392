-- What the release of schema version 1 printed for `migrate --print`, given schema.sql and rowcast.toml.
-- The test fills in its migration and two tables' OIDs. Never edit it.
begin;
create schema if not exists rowcast;
create table rowcast.migrations (version integer primary key);
{migration}

insert into rowcast.migrations values (1);
insert into rowcast.batches select 0, pg_current_snapshot(), system_identifier, 'rowcast.outbox'::regclass from pg_control_system();
create or replace function rowcast.notifies() returns boolean language sql immutable return true;

-- Takes the gate in shared mode until the commit. That fails only while the sequencer holds or
-- awaits it, which is when it sleeps. Busy writers so skip NOTIFY and keep their group commit.
create or replace function rowcast.must_notify() returns boolean language sql volatile
return rowcast.notifies() and not pg_try_advisory_xact_lock_shared(1919907683, 1);

-- `migrate` also pins the settings that `to_json` follows, on this and on `capture_watched`.
create or replace function rowcast.capture() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp as $$
begin
    -- PostgreSQL prepares every expression again in every transaction, so each case has only its own.
    if tg_op = 'INSERT' then
        insert into rowcast.outbox (op, source, relation, actor, origin, new)
        values ('I', tg_argv[0], tg_relid, current_setting('rowcast.actor', true), current_setting('rowcast.origin', true),
            to_json(new));
    elsif tg_op = 'UPDATE' then
        insert into rowcast.outbox (op, source, relation, actor, origin, old, new, seen)
        values ('U', tg_argv[0], tg_relid, current_setting('rowcast.actor', true), current_setting('rowcast.origin', true),
            to_json(old), to_json(new), pg_current_snapshot());
    else
        insert into rowcast.outbox (op, source, relation, actor, origin, old)
        values (
            case when tg_op = 'DELETE' and current_setting('rowcast.updating', true) = tg_argv[0] then 'M' else tg_op end::"char",
            tg_argv[0], tg_relid, current_setting('rowcast.actor', true), current_setting('rowcast.origin', true),
            to_json(old));
    end if;
    if rowcast.must_notify() then
        notify rowcast_outbox;
    end if;
    return null;
end $$;

-- An update that crosses partitions fires as a delete and an insert. This tells it from a real delete.
create or replace function rowcast.mark_update() returns trigger language plpgsql as $$
begin
    perform pg_catalog.set_config('rowcast.updating', case when tg_when = 'BEFORE' then tg_argv[0] else '' end, true);
    return null;
end $$;

create or replace function rowcast.capture_access() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp set timezone = 'UTC'
as $$
declare
    image jsonb := coalesce(to_jsonb(new), to_jsonb(old));
begin
    if current_setting('rowcast.sequencer', true) = 'on' or to_jsonb(new) = to_jsonb(old) then
        return null;
    elsif to_jsonb(old) -> 'is_listed' = 'true' then
        raise invalid_parameter_value using
            message = format('that row of %s comes from [directory]', tg_table_name),
            hint = 'Change the application''s own tables.';
    end if;
    insert into rowcast.outbox (op, source, old, new, seen, tenant)
    values (tg_op::"char", tg_table_name, to_jsonb(old) - 'digest', to_jsonb(new) - 'digest', pg_current_snapshot(), image ->> 'tenant');
    insert into rowcast.access_marks (tenant, subject)
    values (image ->> 'tenant', case when image ->> 'record' is null then tg_argv[0] || (image ->> tg_argv[1]) end);
    if rowcast.must_notify() then
        notify rowcast_outbox;
    end if;
    return null;
end $$;

do $$
declare
    watched record;
begin
    for watched in
        select * from (values
            ('users', 'users/', 'id'), ('session_ends', 'users/', 'user_id'), ('members', 'users/', 'user_id'),
            ('tokens', 'tokens/', 'id'), ('grants', '', 'subject')
        ) as tables (name, prefix, subject)
    loop
        execute format(
            'create or replace trigger capture after insert or update or delete on rowcast.%I for each row '
            'execute function rowcast.capture_access(%L, %L)', watched.name, watched.prefix, watched.subject);
        execute format('alter table rowcast.%I enable always trigger capture', watched.name);
    end loop;
end $$;

create or replace function rowcast.act_as(user_id text, origin text default null) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp
as $$
begin
    if origin !~ '^[A-Za-z0-9_.:-]{1,128}$' then
        raise invalid_parameter_value using message = 'origin must be 1 to 128 letters, digits or _ . : -';
    end if;
    perform set_config('rowcast.actor', coalesce(user_id, ''), true), set_config('rowcast.origin', coalesce(origin, ''), true);
    -- The transaction has already written, and those changes are the actor's too.
    if pg_current_xact_id_if_assigned() is not null then
        insert into rowcast.outbox (op, source, actor, origin) values ('A', '', nullif(user_id, ''), origin);
    end if;
end $$;

-- True once the gate is held: from then on, every writer notifies.
create or replace function rowcast.await_gate() returns boolean language plpgsql set lock_timeout = '50ms' as $$
begin
    perform pg_advisory_lock(1919907683, 1);
    return true;
exception when lock_not_available then
    return false;
end $$;

-- The functions that applications call. Each changes a table whose trigger writes the outbox, so a
-- permission commits, and is sequenced, with the data that it is about.

create or replace function rowcast.is_id(id text) returns boolean
language sql immutable return octet_length(id) between 1 and 512;

create or replace function rowcast.check_id(label text, id text) returns void language plpgsql as $$
begin
    if rowcast.is_id(id) is not true then
        raise invalid_parameter_value using message = format('%s must be 1 to 512 bytes of text', label);
    end if;
end $$;

create or replace function rowcast.check_user(tenant text, id text) returns void language plpgsql as $$
begin
    -- While a change to the directory awaits the sequencer, the user may be in it.
    if not exists (select from rowcast.users u where u.tenant = check_user.tenant and u.id = check_user.id)
        and rowcast.unlisted() = '{}'
    then
        raise no_data_found using
            message = format('tenant %L has no user %L', tenant, id), hint = 'Call rowcast.put_user first, or list them in [directory].';
    end if;
end $$;

create or replace function rowcast.put_user(
    tenant text, id text, display_name text default null, email text default null, superuser boolean default false
) returns void language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform rowcast.check_id('tenant', tenant), rowcast.check_id('user id', id);
    insert into rowcast.users values (tenant, id, display_name, email, coalesce(superuser, false))
    on conflict on constraint users_pkey do update
    set display_name = excluded.display_name, email = excluded.email, superuser = excluded.superuser;
end $$;

create or replace function rowcast.end_sessions(tenant text, id text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform rowcast.check_id('tenant', tenant), rowcast.check_id('user id', id);
    insert into rowcast.session_ends values (tenant, id, extract(epoch from clock_timestamp()))
    on conflict on constraint session_ends_pkey do update set ended_at = excluded.ended_at;
end $$;

create or replace function rowcast.revoke(grant_id text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    delete from rowcast.grants where id = grant_id;
    return found;
end $$;

create or replace function rowcast.revoke_token(token_id text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    delete from rowcast.grants g using rowcast.tokens t
    where t.id = token_id and g.tenant = t.tenant and g.subject = 'tokens/' || token_id;
    delete from rowcast.tokens where id = token_id;
    return found;
end $$;

create or replace function rowcast.remove_user(tenant text, id text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
    perform rowcast.end_sessions(tenant, id);
    perform rowcast.revoke_token(t.id) from rowcast.tokens t where t.tenant = tenant and t.user_id = id;
    delete from rowcast.members m where m.tenant = tenant and m.user_id = id;
    delete from rowcast.grants g where g.tenant = tenant and g.subject = 'users/' || id;
    delete from rowcast.users u where u.tenant = tenant and u.id = id;
    return found;
end $$;

create or replace function rowcast.remove_tenant(tenant text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
    delete from rowcast.grants g where g.tenant = tenant;
    perform rowcast.remove_user(tenant, u.id) from rowcast.users u where u.tenant = tenant;
    return found;
end $$;

create or replace function rowcast.add_member(tenant text, group_id text, user_id text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform rowcast.check_id('group id', group_id), rowcast.check_user(tenant, user_id);
    insert into rowcast.members values (tenant, user_id, group_id) on conflict do nothing;
end $$;

create or replace function rowcast.remove_member(tenant text, group_id text, user_id text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
    delete from rowcast.members m where m.tenant = tenant and m.group_id = group_id and m.user_id = user_id;
    return found;
end $$;

-- The id as a record would show it, so that an upper-case uuid cannot make a deny miss.
create or replace function rowcast.record_id(target rowcast.resources, id text, out canonical text, out existed boolean)
language plpgsql set timezone = 'UTC' set datestyle = 'ISO' set bytea_output = 'hex' as $$
declare
    is_composite boolean := cardinality(target.key_columns) > 1;
    parts text[] := case when is_composite then string_to_array(id, ',') else array[id] end;
    conditions text[];
begin
    if cardinality(parts) <> cardinality(target.key_columns) then
        raise invalid_text_representation;
    end if;
    for n in 1 .. cardinality(parts) loop
        if is_composite then
            parts[n] := replace(replace(parts[n], '%2C', ','), '%25', '%');
        end if;
        conditions[n] := format('%I = %L::%s', target.key_columns[n], parts[n], target.key_types[n]);
        execute format('select to_json(%L::%s) #>> ''{}''', parts[n], target.key_types[n]) into canonical;
        parts[n] := case when is_composite then replace(replace(canonical, '%', '%25'), ',', '%2C') else canonical end;
    end loop;
    canonical := array_to_string(parts, ',');
    execute format('select exists (select from %s where %s)', target.relation, array_to_string(conditions, ' and '))
    into existed;
end $$;

create or replace function rowcast.add_grant(
    effect text, tenant text, subject text, target text, capability text, filter text
) returns text language plpgsql as $$
#variable_conflict use_variable
declare
    resource rowcast.resources;
    record_id text := substring(target from '^[^/]*/(.*)$');
    existed boolean := false;
    grant_id text;
begin
    perform rowcast.check_id('tenant', tenant);
    if subject is null or subject !~ '^(everyone|(users|groups|tokens)/.+)$' or octet_length(subject) > 520 then
        raise invalid_parameter_value using
            message = format('subject %L is not everyone, users/ID, groups/ID or tokens/ID', subject);
    elsif subject like 'tokens/%'
        and not exists (select from rowcast.tokens t where t.id = substr(subject, 8) and t.tenant = tenant) then
        raise invalid_parameter_value using message = format('subject %L is not a token of tenant %L', subject, tenant);
    elsif capability is null or capability not in ('read', 'write') then
        raise invalid_parameter_value using message = format('capability %L is not read or write', capability);
    elsif octet_length(filter) > 4096 then
        raise invalid_parameter_value using message = 'the filter is longer than 4096 bytes';
    end if;

    if target is distinct from '*' then
        select * into resource from rowcast.resources r where r.name = split_part(target, '/', 1);
        if not found then
            raise invalid_parameter_value using
                message = format('target %L names an unknown resource', target),
                hint = format('A target is *, RESOURCE or RESOURCE/ID. The resources are: %s.',
                    (select string_agg(r.name, ', ' order by r.name) from rowcast.resources r));
        elsif resource.inherits and effect = 'allow' and subject not like 'tokens/%' then
            raise invalid_parameter_value using
                message = format('%s inherits access from its parent, so an allow on it would do nothing', resource.name),
                hint = 'Allow the parent, or set inherit = false on the resource.';
        end if;
    end if;
    if record_id is not null then
        perform rowcast.check_id('the target''s record id', record_id);
        begin
            select * into record_id, existed from rowcast.record_id(resource, record_id);
        exception when data_exception then
            raise invalid_parameter_value using message = format('target %L does not end in a valid id', target);
        end;
    end if;

    insert into rowcast.grants (tenant, subject, resource, record, effect, capability, filter, record_existed)
    values (tenant, subject, resource.name, record_id, effect, capability, filter, existed)
    returning id into grant_id;
    return grant_id;
end $$;

create or replace function rowcast.allow(
    tenant text, subject text, target text, capability text default 'read', filter text default null
) returns text language sql security definer set search_path = pg_catalog, pg_temp
as $$ select rowcast.add_grant('allow', tenant, subject, target, capability, filter) $$;

create or replace function rowcast.deny(
    tenant text, subject text, target text, capability text default 'read', filter text default null
) returns text language sql security definer set search_path = pg_catalog, pg_temp
as $$ select rowcast.add_grant('deny', tenant, subject, target, capability, filter) $$;

-- 244 random bits: too many to guess, so an unsalted digest is enough to store.
create or replace function rowcast.new_secret(prefix text) returns text language sql volatile
return prefix || replace(gen_random_uuid()::text || gen_random_uuid()::text, '-', '');

create or replace function rowcast.digest(secret text) returns bytea language sql stable
return sha256(convert_to(secret, 'UTF8'));

create or replace function rowcast.create_token(
    tenant text, user_id text, name text, expires_at timestamptz default null, out id text, out secret text
) language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform rowcast.check_id('name', name), rowcast.check_user(tenant, user_id);
    id := gen_random_uuid();
    secret := rowcast.new_secret('rcp_');
    insert into rowcast.tokens (id, tenant, user_id, name, digest, expires_at)
    values (id, tenant, user_id, name, rowcast.digest(secret), nullif(expires_at, 'infinity'));
end $$;

create or replace function rowcast.create_service_key(name text, out id text, out secret text)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform rowcast.check_id('name', name);
    id := gen_random_uuid();
    secret := rowcast.new_secret('rcs_');
    insert into rowcast.service_keys (id, name, digest) values (id, name, rowcast.digest(secret));
end $$;

create or replace function rowcast.revoke_service_key(key_id text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    delete from rowcast.service_keys where id = key_id;
    return found;
end $$;

-- What gateways ask. All are stable, so each sees one snapshot. The outbox's statistics are never
-- current, so the planner is kept to its indexes.

create or replace view rowcast.latest_batch as select * from rowcast.batches order by number desc limit 1;

-- The outbox rows that were not yet committed in a snapshot.
create or replace function rowcast.outbox_since(since pg_snapshot) returns setof rowcast.outbox language sql stable as $$
    select * from rowcast.outbox where xid >= pg_snapshot_xmax(since)
    union all
    select * from rowcast.outbox where xid = any (array(select pg_snapshot_xip(since)))
$$;

create or replace function rowcast.marks_since(since pg_snapshot) returns setof rowcast.access_marks
language sql stable as $$
    select * from rowcast.access_marks
    where xid >= pg_snapshot_xmax(since) or xid = any (array(select pg_snapshot_xip(since)))
$$;

-- The directory's changes that are not sequenced yet.
create or replace function rowcast.unlisted() returns text[]
language plpgsql stable set enable_seqscan = off as $$
declare
    since pg_snapshot := (select position from rowcast.latest_batch);
begin
    return array(select xid::text from rowcast.marks_since(since) where tenant = '');
end $$;

create or replace function rowcast.head(of_tenant text) returns table (sequence bigint) language sql stable as $$
    select coalesce(
        (select max(last_sequence) from rowcast.log where tenant = of_tenant),
        (select last_sequence from rowcast.trimmed where tenant = of_tenant), 0)
$$;

-- Grows with every sequenced change to the tenant's access.
create or replace function rowcast.access_version(of_tenant text) returns table (version bigint) language sql stable as $$
    select coalesce(
        (select max(last_sequence) from rowcast.log where tenant = of_tenant and voids is not null),
        (select last_sequence from rowcast.trimmed where tenant = of_tenant), 0)
$$;

-- Changes whenever a column of these tables is added, dropped, renamed or retyped.
create or replace function rowcast.column_fingerprint(tables oid[]) returns table (fingerprint bigint) language sql stable as $$
    select coalesce(sum(hashtext(xmin::text) # attnum), 0)::bigint
    from pg_attribute where attrelid = any (tables) and attnum > 0
$$;

-- Everything about a caller that the decision needs, except grants on single records.
create or replace function rowcast.rights(of_tenant text, of_user text, of_token text, subjects text[])
returns json language plpgsql stable as $$
begin
    return json_build_object(
        'user', (select to_json(u) from rowcast.users u where u.tenant = of_tenant and u.id = of_user),
        'sessions_ended_at', (select ended_at from rowcast.session_ends where tenant = of_tenant and user_id = of_user),
        'token', (select json_build_object('expires_at', expires_at) from rowcast.tokens where id = of_token),
        'subjects', subjects,
        'grants', array(
            select g from rowcast.grants g where tenant = of_tenant and subject = any (subjects) and record is null),
        'shared', array(
            select distinct r.name from rowcast.resources r, unnest(subjects) s, lateral (
                select from rowcast.grants
                where tenant = of_tenant and subject = s and resource = r.name and record is not null limit 1) shares));
end $$;

create or replace function rowcast.resolve(
    of_tenant text, of_user text, of_token text, known_epoch text, known_version bigint, after_sequence bigint,
    out epoch text, out catalog_version bigint, out head bigint, out version bigint,
    -- Transactions that changed the tenant's access and are not sequenced yet.
    out pending text[],
    -- Whether any of them changed these very rights, which are then newer than the head.
    out is_ahead boolean,
    -- Transactions that changed the directory's tables, for any tenant, and are not sequenced yet.
    out unlisted text[],
    out can_resume boolean,
    -- Null if the known version still holds.
    out rights text
) language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    since pg_snapshot;
    subjects text[] := array['everyone', 'users/' || of_user]
        || array(select 'groups/' || group_id from rowcast.members where tenant = of_tenant and user_id = of_user)
        || array_remove(array['tokens/' || of_token], null);
begin
    select b.position,
        (select id from rowcast.epoch where b.outbox = 'rowcast.outbox'::regclass),
        (select o.version from rowcast.observed o join rowcast.definition using (revision)),
        (select * from rowcast.head(of_tenant)), (select * from rowcast.access_version(of_tenant))
    into since, epoch, catalog_version, head, version
    from rowcast.latest_batch b;

    select coalesce(array_agg(distinct xid::text) filter (where tenant <> ''), '{}'),
        coalesce(array_agg(xid::text) filter (where tenant = ''), '{}'),
        coalesce(bool_or(subject = any (subjects)), false)
    into pending, unlisted, is_ahead
    from rowcast.marks_since(since) where tenant in (of_tenant, '');

    can_resume := false;
    if after_sequence <= head then
        can_resume := after_sequence >= coalesce((select last_sequence from rowcast.trimmed where tenant = of_tenant), 0)
            and not exists (
                select from rowcast.log
                where tenant = of_tenant and last_sequence > after_sequence and voids is not null and voids ?| subjects);
    end if;
    if (epoch, version) is distinct from (known_epoch, known_version) or cardinality(pending) > 0 then
        rights := rowcast.rights(of_tenant, of_user, of_token, subjects);
    end if;
end $$;

-- The grants on one record that could concern a caller, as JSON.
create or replace function rowcast.record_grants(of_resource text, of_record text, of_tenant text, of_user text, of_token text)
returns text language plpgsql stable set enable_seqscan = off set plan_cache_mode = force_generic_plan as $$
begin
    return (
        select json_agg(g) from (select * from rowcast.live_grants where resource = of_resource and record = of_record offset 0) g
        where tenant = of_tenant and (subject in ('everyone', 'users/' || of_user, 'tokens/' || of_token) or subject like 'groups/%'));
end $$;

-- The ids of the records of one resource on which any of these subjects has an allow.
create or replace function rowcast.allowed_records(of_resource text, of_tenant text, subjects text[])
returns setof text language plpgsql stable set enable_seqscan = off set plan_cache_mode = force_generic_plan as $$
begin
    return query select record from rowcast.live_grants
    where tenant = of_tenant and subject = any (subjects) and resource = of_resource and record is not null and effect = 'allow';
end $$;

-- What a request must know about its resources' tables: first their columns' fingerprint, then the
-- unsequenced rows by which a key may have been vacated, leaving grants to be retired or moved.
create or replace function rowcast.table_news(names text[], sources text[], tables oid[], most integer)
returns table (xid text, source text, old text, new text)
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
begin
    return query select null, null, null, fingerprint::text from rowcast.column_fingerprint(tables);
    if exists (select from rowcast.grants where resource = any (names) and record is not null) then
        return query
        select o.xid::text, o.source, o.old, o.new from rowcast.latest_batch b, rowcast.outbox_since(b.position) o
        where o.source = any (sources) and o.op <> 'I' limit most;
    end if;
end $$;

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

-- Retires grants (null record) or points them at a changed key. It never waits for an application's
-- transaction: a grant that one holds locked is noted in `displaced_grants` until it is free.
create or replace function rowcast.displace_grants(ids text[], records text[]) returns void language plpgsql as $$
declare
    free text[];
begin
    insert into rowcast.displaced_grants select * from unnest(ids, records)
    on conflict (id) do update set record = excluded.record;
    free := array(select g.id from rowcast.displaced_grants join rowcast.grants g using (id) for update of g skip locked);
    delete from rowcast.grants g using rowcast.displaced_grants d where g.id = d.id and d.record is null and g.id = any (free);
    update rowcast.grants g set record = d.record from rowcast.displaced_grants d where g.id = d.id and g.id = any (free);
    delete from rowcast.displaced_grants d where id = any (free) or not exists (select from rowcast.grants g where g.id = d.id);
end $$;

-- One bounded round of cleaning. True if there is more to do.
create or replace function rowcast.clean_up(retention_seconds double precision) returns boolean language plpgsql
set enable_seqscan = off set jit = off set synchronous_commit = off as $$
declare
    most constant integer := 20000;
    newest rowcast.batches := (select b from rowcast.batches b order by number desc limit 1);
    horizon timestamptz := now() - make_interval(secs => retention_seconds);
    outbox_rows integer;
    pages integer;
    last_batch bigint;
begin
    if newest.outbox <> 'rowcast.outbox'::regclass then
        return false;
    end if;
    delete from rowcast.outbox where ctid = any (array(
        select ctid from rowcast.outbox
        where xid < pg_snapshot_xmax(newest.position) and pg_visible_in_snapshot(xid, newest.position) limit most));
    get diagnostics outbox_rows = row_count;
    delete from rowcast.access_marks where pg_visible_in_snapshot(xid, newest.position);
    -- About once a minute is often enough.
    if random() < 1.0 / 60 then
        delete from rowcast.token_uses u where not exists (select from rowcast.tokens t where t.id = u.token_id);
    end if;
    delete from rowcast.batches where number < newest.number - 10;

    if not coalesce((select written_at < horizon from rowcast.log order by batch limit 1), false) then
        return outbox_rows = most;
    end if;
    -- Whole batches go, oldest first, so each tenant's log stays one unbroken run.
    select max(batch) filter (where written_at < horizon), count(*) filter (where written_at < horizon)
    into last_batch, pages
    from (select batch, written_at from rowcast.log order by batch limit most) oldest;
    with gone as (delete from rowcast.log where batch <= last_batch returning tenant, last_sequence)
    insert into rowcast.trimmed select tenant, max(last_sequence) from gone group by tenant
    on conflict (tenant) do update set last_sequence = excluded.last_sequence;
    update rowcast.epoch set trimmed_batch = last_batch;
    return outbox_rows = most or pages = most;
end $$;

-- How many outbox rows await the sequencer, counted up to 100,000, and the age of the oldest counted.
create or replace function rowcast.backlog(out waiting bigint, out oldest_seconds double precision)
language sql stable set enable_seqscan = off set jit = off as $$
    select count(*), coalesce(extract(epoch from clock_timestamp() - min(captured_at)), 0)
    from (select o.captured_at from rowcast.latest_batch b, rowcast.outbox_since(b.position) o limit 100000) pending
$$;

-- Grants that the installing role has made to others are left alone.
revoke all on all functions in schema rowcast from public;
grant usage on schema rowcast to public;
grant execute on function rowcast.act_as to public;
alter function rowcast.capture() set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'iso_8601' set bytea_output = 'hex' set extra_float_digits = 1 set lc_monetary = 'C';
alter function rowcast.capture_watched() set timezone = 'UTC' set datestyle = 'ISO' set intervalstyle = 'iso_8601' set bytea_output = 'hex' set extra_float_digits = 1 set lc_monetary = 'C';

create or replace trigger rowcast_capture after insert or update or delete on public.notes for each row execute function rowcast.capture('public.notes');
alter table public.notes enable always trigger rowcast_capture;
create or replace trigger rowcast_truncate after truncate on public.notes for each statement execute function rowcast.capture('public.notes');
alter table public.notes enable always trigger rowcast_truncate;
create or replace trigger rowcast_capture after insert or update or delete on public.parts for each row execute function rowcast.capture('public.parts');
alter table public.parts enable always trigger rowcast_capture;
create or replace trigger rowcast_truncate after truncate on public.parts for each statement execute function rowcast.capture('public.parts');
alter table public.parts enable always trigger rowcast_truncate;
create or replace trigger rowcast_update_begins before update on public.parts for each statement execute function rowcast.mark_update('public.parts');
alter table public.parts enable always trigger rowcast_update_begins;
create or replace trigger rowcast_update_ends after update on public.parts for each statement execute function rowcast.mark_update('public.parts');
alter table public.parts enable always trigger rowcast_update_ends;
create or replace trigger rowcast_truncate after truncate on public.low_parts for each statement execute function rowcast.capture('public.parts');
alter table public.low_parts enable always trigger rowcast_truncate;
create or replace trigger rowcast_truncate after truncate on public.high_parts for each statement execute function rowcast.capture('public.parts');
alter table public.high_parts enable always trigger rowcast_truncate;
create or replace trigger rowcast_watch after insert or update or delete on public.people for each row execute function rowcast.capture_watched('public.people');
alter table public.people enable always trigger rowcast_watch;
create or replace trigger rowcast_watch_truncate after truncate on public.people for each statement execute function rowcast.capture_watched('public.people');
alter table public.people enable always trigger rowcast_watch_truncate;
create or replace trigger rowcast_watch after insert or update or delete on public.shares for each row execute function rowcast.capture_watched('public.shares');
alter table public.shares enable always trigger rowcast_watch;
create or replace trigger rowcast_watch_truncate after truncate on public.shares for each statement execute function rowcast.capture_watched('public.shares');
alter table public.shares enable always trigger rowcast_watch_truncate;
insert into rowcast.definition values (true, 1, '{"resources":{"note":{"table":"notes","plural":"notes","tenant":"home","tenant_id":null,"parent":null,"inherit":null,"owner":"author","hidden":[],"columns":null,"key":null,"rename":{},"deleted_when":null,"writable":false,"events":[]},"part":{"table":"parts","plural":"parts","tenant":"home","tenant_id":null,"parent":null,"inherit":null,"owner":"author","hidden":[],"columns":null,"key":null,"rename":{},"deleted_when":null,"writable":false,"events":[]}},"grants":[],"directory":{"users":"select home as tenant, id from people","members":null,"grants":"select home as tenant, ''users/'' || person as subject, ''note/'' || note as target from shares","watch":[{"table":"people","tenant":"home"},{"table":"shares","tenant":"home"}]},"notify":true}', '{"resources":{"note":{"name":"note","plural":"notes","table":"public.notes","oid":{notes},"columns":[{"name":"id","field":"id","number":1,"exposed":true,"kind":"integer","is_array":false,"base_type":"integer","declared_type":"integer","nullable":false,"has_default":false,"generated":false},{"name":"home","field":"home","number":2,"exposed":true,"kind":"text","is_array":false,"base_type":"text","declared_type":"text","nullable":true,"has_default":false,"generated":false},{"name":"author","field":"author","number":3,"exposed":true,"kind":"text","is_array":false,"base_type":"text","declared_type":"text","nullable":true,"has_default":false,"generated":false},{"name":"meta","field":"meta","number":4,"exposed":true,"kind":"json","is_array":false,"base_type":"json","declared_type":"json","nullable":true,"has_default":false,"generated":false}],"key":["id"],"tenancy":{"Field":"home"},"owner":"author","deleted_when":null,"writable":false,"references":[],"events":[],"health":"Watched"},"part":{"name":"part","plural":"parts","table":"public.parts","oid":{parts},"columns":[{"name":"id","field":"id","number":1,"exposed":true,"kind":"integer","is_array":false,"base_type":"integer","declared_type":"integer","nullable":false,"has_default":false,"generated":false},{"name":"home","field":"home","number":2,"exposed":true,"kind":"text","is_array":false,"base_type":"text","declared_type":"text","nullable":true,"has_default":false,"generated":false},{"name":"author","field":"author","number":3,"exposed":true,"kind":"text","is_array":false,"base_type":"text","declared_type":"text","nullable":true,"has_default":false,"generated":false}],"key":["id"],"tenancy":{"Field":"home"},"owner":"author","deleted_when":null,"writable":false,"references":[],"events":[],"health":"Watched"}},"grants":[],"directory":{"queries":[{"sql":"select home as tenant, id from people","tenant_type":"text"},null,{"sql":"select home as tenant, ''users/'' || person as subject, ''note/'' || note as target from shares","tenant_type":"text"}],"watch":[{"table":"public.people","bare_name":"people","tenant":"home","is_keyed":true},{"table":"public.shares","bare_name":"shares","tenant":"home","is_keyed":false}],"can_rewind":true,"is_volatile":false,"is_blind":false},"notify":true}', '+rg74/ZpUR/4md8asc5SP/+AxI8hMHfHUkioCNF2t5Y=') on conflict (only_row) do update
set revision = definition.revision + 1, spec = excluded.spec, catalog = excluded.catalog, functions = excluded.functions;
delete from rowcast.resources;
insert into rowcast.resources values ('note', false, 'public.notes', array['id'], array['integer']);
insert into rowcast.resources values ('part', false, 'public.parts', array['id'], array['integer']);
set local timezone = 'UTC';set local datestyle = 'ISO';set local intervalstyle = 'iso_8601';set local bytea_output = 'hex';set local extra_float_digits = 1;set local lc_monetary = 'C';set local jit = off; select count(*) from (select * from rowcast.relist(null, array(select to_jsonb(listed.*) from (
select home as tenant, id from people
) listed), '{}', array(select to_jsonb(listed.*) from (
select home as tenant, 'users/' || person as subject, 'note/' || note as target from shares
) listed))) changes where not exists (select from rowcast.users where is_listed
         union all select from rowcast.members where is_listed union all select from rowcast.grants where is_listed);
commit;
