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
