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
        and rowcast.pending_directory(tenant) = '{}'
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

-- Every rule about a grant's form, for the file's grants as for the others. It returns the target's resource.
create or replace function rowcast.check_grant(effect text, subject text, target text, capability text, filter text)
returns rowcast.resources language plpgsql stable as $$
declare
    resource rowcast.resources;
begin
    if subject is null or subject !~ '^(everyone|(users|groups|tokens)/.+)$' or octet_length(subject) > 520 then
        raise invalid_parameter_value using column = 'subject',
            message = format('subject %L is not everyone, users/ID, groups/ID or tokens/ID', subject);
    elsif capability is null or capability not in ('read', 'write') then
        raise invalid_parameter_value using message = format('capability %L is not read or write', capability);
    elsif octet_length(filter) > 4096 then
        raise invalid_parameter_value using message = 'the filter is longer than 4096 bytes';
    elsif target = '*' then
        return resource;
    end if;

    select * into resource from rowcast.resources r where r.name = split_part(target, '/', 1) and r.is_served;
    if not found then
        raise invalid_parameter_value using column = 'target',
            message = format('target %L names an unknown resource', target),
            hint = format('A target is *, RESOURCE or RESOURCE/ID. The resources are: %s.',
                (select string_agg(r.name, ', ' order by r.name) from rowcast.resources r where r.is_served));
    elsif resource.inherits and effect = 'allow' and subject not like 'tokens/%' then
        raise invalid_parameter_value using column = 'target',
            message = format('%s inherits access from its parent, so an allow on it would do nothing', resource.name),
            hint = 'Allow the parent, or set inherit = false on the resource.';
    end if;
    return resource;
end $$;

create or replace function rowcast.check_file_grant(place integer, effect text, subject text, target text)
returns void language plpgsql stable as $$
declare
    advice text;
    key text;
begin
    perform rowcast.check_grant(effect, subject, target, 'read', null);
exception when invalid_parameter_value then
    get stacked diagnostics advice = pg_exception_hint, key = column_name;
    raise invalid_parameter_value using message = rtrim(format('grants[%s].%s: %s. %s', place, key, sqlerrm, advice));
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
    resource := rowcast.check_grant(effect, subject, target, capability, filter);
    if subject like 'tokens/%'
        and not exists (select from rowcast.tokens t where t.id = substr(subject, 8) and t.tenant = tenant)
    then
        raise invalid_parameter_value using message = format('subject %L is not a token of tenant %L', subject, tenant);
    end if;
    if record_id is not null then
        perform rowcast.check_id('the target''s record id', record_id);
        record_id := rowcast.canonical_id(resource, record_id);
        if record_id is null then
            raise invalid_parameter_value using message = format('target %L does not end in a valid id', target);
        end if;
        existed := rowcast.record_exists(resource, record_id, tenant);
    end if;

    insert into rowcast.grants (tenant, subject, resource, record, effect, capability, filter, record_existed)
    values (tenant, subject, resource.name, record_id, effect, capability, filter, existed)
    returning id into grant_id;
    return grant_id;
end $$;

-- Lifts a suspension: the allow then opens whichever record has its id now. False if it was not suspended.
create or replace function rowcast.resume(grant_id text) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    suspended rowcast.live_grants := (select g from rowcast.live_grants g where id = grant_id and is_suspended);
    target rowcast.resources := (select r from rowcast.resources r where name = suspended.resource);
begin
    if suspended.id is null then
        return false;
    elsif suspended.record is not null and target.trusted_since = rowcast.never() then
        raise invalid_parameter_value using
            message = format('%s is not being watched, so its allows stay suspended', target.name),
            hint = 'Run `rowcast migrate` first.';
    end if;
    update rowcast.grants
    set is_suspended = false, made_id = default, record = suspended.record,
        record_existed = suspended.record is not null and rowcast.record_exists(target, suspended.record, tenant)
    where id = grant_id;
    delete from rowcast.grant_updates where id = grant_id;
    return true;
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
