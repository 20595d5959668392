-- What every trigger shares. Each table's own function comes from templates/capture_trigger.sql.

-- Takes the gate in shared mode until the commit. That fails only while the sequencer holds or
-- awaits it, which is when it sleeps. Busy writers so skip NOTIFY and keep their group commit.
create or replace function rowcast.must_notify() returns boolean language sql volatile
return rowcast.notifies() and not pg_try_advisory_xact_lock_shared(1919907683, 1);

-- The tenant that a statement's rows have in common so far, or empty if they have none.
create or replace function rowcast.common_tenant(so_far text, old_tenant text, new_tenant text) returns text
language sql immutable
return case
    when coalesce(so_far, old_tenant, new_tenant) = coalesce(old_tenant, new_tenant)
        and coalesce(old_tenant = new_tenant, true)
    then coalesce(old_tenant, new_tenant) else '' end;

-- The query that makes a trigger's images after its own has failed. Each row of `columns` has a column's name, its
-- number in `table_name`, and an expression for each attempt. A column that is gone, and any column at the last
-- attempt, is sent as unknown. Unlike a query of the catalogs, the functions here see past the writer's snapshot.
create or replace function rowcast.fallback_query(
    relation oid, level text, transition text, attempt integer, table_name text, columns text[]
) returns text language plpgsql as $$
declare
    root oid := coalesce(to_regclass(table_name), relation);
    renamed text := '';
    parts text[] := '{}';
begin
    for n in 1 .. coalesce(array_length(columns, 1), 0) loop
        parts[n] := coalesce(columns[n][attempt + 2], $sql$'#' || gen_random_uuid()$sql$);
        begin
            perform has_column_privilege(relation, columns[n][1], 'select');
        exception when undefined_column then
            if attempt = 3 or has_column_privilege(root, columns[n][2]::smallint, 'select') is null then
                parts[n] := $sql$'#'$sql$;
            else
                renamed := renamed || format(', s.%I as %I',
                    (pg_identify_object_as_address('pg_class'::regclass, root, columns[n][2]::integer)).object_names[3],
                    columns[n][1]);
            end if;
        end;
    end loop;
    return format(
        $sql$select image, image, '' from (select '!' || row(%s)::text as image from (select s.*%s from %s s) t offset 0) made$sql$,
        array_to_string(parts, ', '), renamed, case level when 'ROW' then '(select ($1).*)' else transition end);
end $$;

create or replace function rowcast.is_sequencer() returns boolean language sql stable
return coalesce(current_setting('rowcast.sequencer', true) = 'on', false);

create or replace function rowcast.capture_access() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp set timezone = 'UTC'
as $$
declare
    image jsonb := coalesce(to_jsonb(new), to_jsonb(old));
    images text[] := array_remove(array[(to_jsonb(old) - 'digest')::text, (to_jsonb(new) - 'digest')::text], null);
begin
    if rowcast.is_sequencer() or to_jsonb(new) = to_jsonb(old) then
        return null;
    elsif to_jsonb(old) -> 'is_listed' = 'true' and current_setting('rowcast.truncating', true) is distinct from 'on' then
        raise invalid_parameter_value using
            message = format('that row of %s comes from [directory]', tg_table_name),
            hint = 'Change the application''s own tables.';
    end if;
    if tg_table_name = 'grants' and tg_op <> 'INSERT' then
        insert into rowcast.revoked_grants select old.*;
    end if;
    insert into rowcast.outbox (op, access_table, images, bytes, tenant)
    values (tg_op::"char", tg_table_name, images, octet_length(array_to_string(images, '')), image ->> 'tenant');
    insert into rowcast.access_marks (tenant, subject)
    values (image ->> 'tenant', case when image ->> 'record' is null then tg_argv[0] || (image ->> tg_argv[1]) end);
    if rowcast.must_notify() then
        notify rowcast_outbox;
    end if;
    return null;
end $$;

-- Has the sequencer list the whole directory again, and requests wait for that.
create or replace function rowcast.refresh_directory() returns void language sql as $$
    insert into rowcast.outbox (op) values ('R');
    insert into rowcast.change_marks (source, tenant) values ('', '');
$$;

-- A truncate fires no row trigger, so the rows are deleted first, and each is revoked like any other.
create or replace function rowcast.delete_before_truncate() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp as $$
begin
    perform set_config('rowcast.truncating', 'on', true);
    execute format('delete from rowcast.%I', tg_table_name);
    perform set_config('rowcast.truncating', '', true);
    perform rowcast.refresh_directory();
    return null;
end $$;

-- An updated grant counts as revoked and made again.
create or replace function rowcast.stamp_grant() returns trigger language plpgsql as $$
begin
    if not rowcast.is_sequencer() and new is distinct from old then
        new.made_xid := pg_catalog.pg_current_xact_id();
    end if;
    return new;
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
            'create or replace trigger capture after insert or update or delete on rowcast.%1$I for each row '
            'execute function rowcast.capture_access(%2$L, %3$L);'
            'create or replace trigger capture_truncate before truncate on rowcast.%1$I '
            'execute function rowcast.delete_before_truncate();'
            'alter table rowcast.%1$I enable always trigger capture, enable always trigger capture_truncate',
            watched.name, watched.prefix, watched.subject);
    end loop;
end $$;
create or replace trigger stamp before update on rowcast.grants for each row execute function rowcast.stamp_grant();
alter table rowcast.grants enable always trigger stamp;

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
        insert into rowcast.outbox (op) values ('A');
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
