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
