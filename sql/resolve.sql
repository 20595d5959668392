-- What gateways ask. All are stable, so each sees one snapshot. The outbox's statistics are never
-- current, so the planner is kept to its indexes.

-- The unsequenced transactions that changed these sources for a tenant, or (null) for any.
create or replace function rowcast.pending_changes(sources text[], of_tenant text) returns text[]
language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    since pg_snapshot := (select position from rowcast.latest_batch);
begin
    if of_tenant is null then
        return array(
            select distinct xid::text from rowcast.change_marks
            where source = any (sources) and not pg_visible_in_snapshot(xid, since));
    end if;
    return array(
        select distinct xid::text from rowcast.change_marks
        where source = any (sources) and tenant in (left(of_tenant, 200), '')
            and xid >= pg_snapshot_xmin(since) and not pg_visible_in_snapshot(xid, since));
end $$;

create or replace function rowcast.pending_directory(of_tenant text) returns text[] language sql stable
return rowcast.pending_changes('{""}', of_tenant);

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

-- Changes with anything about these relations that triggers cannot report: names, columns, files, partitions, an
-- enum's labels and the triggers themselves.
-- It is a sum, so the fingerprint of several tables is the sum of theirs.
create or replace function rowcast.fingerprint(relations oid[]) returns table (fingerprint bigint) language sql stable as $$
    select coalesce(sum(part), 0)::bigint from unnest(relations) relation, lateral (
        select hashtext(concat_ws(' ', relnamespace::regnamespace, relname, relfilenode, relispartition, relrowsecurity,
            relforcerowsecurity))
        from pg_class where oid = relation
        union all select hashtext(xmin::text) # attnum from pg_attribute where attrelid = relation and attnum > 0
        union all select hashtext(xmin::text) # oid::integer from pg_trigger where tgrelid = relation and not tgisinternal
        union all select hashtext(xmin::text) # inhrelid::integer from pg_inherits where inhparent = relation
        union all select hashtext(xmin::text) from pg_inherits where inhrelid = relation
        union all select hashtext(xmin::text) # oid::integer from pg_enum where enumtypid = relation
    ) parts (part)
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
            select g from rowcast.grants g where tenant = of_tenant and subject = any (subjects) and record is null
                and not is_suspended),
        'granted_resources', array(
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
    -- Transactions that may have changed the tenant's directory and are not sequenced yet.
    out pending_directory text[],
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
        (select id from rowcast.epoch where b.outbox_oid = 'rowcast.outbox'::regclass),
        (select o.version from rowcast.observed o join rowcast.definition using (revision)),
        (select * from rowcast.head(of_tenant)), (select * from rowcast.access_version(of_tenant))
    into since, epoch, catalog_version, head, version
    from rowcast.latest_batch b;

    select coalesce(array_agg(distinct xid::text), '{}'), coalesce(bool_or(subject = any (subjects)), false)
    into pending, is_ahead
    from rowcast.access_marks
    where tenant = of_tenant and xid >= pg_snapshot_xmin(since) and not pg_visible_in_snapshot(xid, since);
    pending_directory := rowcast.pending_directory(of_tenant);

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
        select json_agg(g) from rowcast.grants_on(of_resource, of_record) g
        where tenant = of_tenant and not is_revoked and not is_suspended
            and (subject in ('everyone', 'users/' || of_user, 'tokens/' || of_token) or subject like 'groups/%'));
end $$;

-- The ids of the records of one resource on which any of these subjects has an allow.
create or replace function rowcast.allowed_records(of_resource text, of_tenant text, subjects text[])
returns setof text language plpgsql stable set enable_seqscan = off set plan_cache_mode = force_generic_plan as $$
begin
    return query select record from rowcast.live_grants
    where tenant = of_tenant and subject = any (subjects) and resource = of_resource and record is not null
        and effect = 'allow' and not is_suspended;
end $$;

-- Whether one of the tenant's filters may read this field, so that a large hidden value is worth fetching.
create or replace function rowcast.is_filtered(of_tenant text, names text[]) returns boolean language sql stable
return exists (
    select from rowcast.grants, unnest(names) name where tenant = of_tenant and filter is not null and strpos(filter, name) > 0);

-- What a request must know about its resources' tables: their fingerprint, and the unsequenced transactions
-- in which a record gave up its key, so that its grants have yet to go or move.
create or replace function rowcast.table_state(
    names text[], relations oid[], of_tenant text, out fingerprint bigint, out pending_keys text[]
) language plpgsql stable set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
begin
    fingerprint := (select * from rowcast.fingerprint(relations));
    pending_keys := rowcast.pending_changes(names, of_tenant);
end $$;
