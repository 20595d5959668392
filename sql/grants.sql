-- Grants as they stand and as they stood, and the sequencer's changes to them.

-- `trusted_since` while a table is not watched.
create or replace function rowcast.never() returns bigint language sql immutable return 9223372036854775807;

-- Every grant that stands, and those whose revocation may not have been sequenced, with `grant_updates` applied.
create or replace view rowcast.grant_history as
with stored as not materialized (
    select *, null::xid8 as revoked_xid, false as is_revoked from rowcast.grants
    union all
    select *, true from rowcast.revoked_grants
), updated as not materialized (
    select id, tenant, subject, resource, record, effect, capability, filter, record_existed, is_listed, made_xid,
        made_id, is_suspended, revoked_xid, is_revoked
    from stored g where not exists (select from rowcast.grant_updates u where u.id = g.id)
    union all
    select id, tenant, subject, resource, u.record, effect, capability, filter, u.record_existed, is_listed, made_xid,
        made_id, u.is_suspended or g.is_suspended, revoked_xid, is_revoked
    from rowcast.grant_updates u join stored g using (id) where u.record is not null
)
select id, tenant, subject, resource, record, effect, capability, filter, record_existed, is_listed, made_xid, made_id,
    is_suspended or effect = 'allow' and record is not null and not is_listed
        and made_id < (select trusted_since from rowcast.resources r where r.name = resource) as is_suspended,
    revoked_xid, is_revoked
from updated;

create or replace view rowcast.live_grants as
select id, tenant, subject, resource, record, effect, capability, filter, is_suspended, is_listed
from rowcast.grant_history where not is_revoked;

create or replace function rowcast.grants_on(of_resource text, of_record text) returns setof rowcast.grant_history
language sql stable as $$
    select * from rowcast.grant_history
    where resource = of_resource and record = of_record and hashtextextended(record, 0) = hashtextextended(of_record, 0)
$$;

-- Writes `grant_updates` into the grants. It never waits for an application: a locked grant's update stays for later.
create or replace function rowcast.apply_grant_updates() returns void language plpgsql set plan_cache_mode = force_custom_plan as $$
declare
    free text[] := array(select g.id from rowcast.grant_updates join rowcast.grants g using (id) for update of g skip locked);
    gone text[] := array(select id from rowcast.grant_updates u where not exists (select from rowcast.grants g where g.id = u.id));
    done text[] := free || gone;
begin
    with u as (delete from rowcast.grant_updates where id in (select unnest(done)) returning *),
    removed as (delete from rowcast.grants g using u where g.id = u.id and u.record is null),
    changed as (
        update rowcast.grants g
        set record = u.record, record_existed = u.record_existed, is_suspended = g.is_suspended or u.is_suspended
        from u where g.id = u.id and u.record is not null),
    removed_history as (delete from rowcast.revoked_grants g using u where g.id = u.id and u.record is null)
    update rowcast.revoked_grants g
    set record = u.record, record_existed = u.record_existed, is_suspended = g.is_suspended or u.is_suspended
    from u where g.id = u.id and u.record is not null;
end $$;

create or replace function rowcast.update_grants(ids text[], records text[], existed boolean[], suspended boolean[])
returns void language sql as $$
    insert into rowcast.grant_updates select * from unnest(ids, records, existed, suspended)
    on conflict (id) do update
    set record = excluded.record, record_existed = excluded.record_existed,
        is_suspended = grant_updates.is_suspended or excluded.is_suspended;
$$;

-- A truncate is evidence that every record went. An allow that was made ahead of its record is suspended instead.
create or replace function rowcast.note_truncate(of_resource text, outbox_id bigint) returns void language sql as $$
    select rowcast.update_grants(
        array_agg(id), array_agg(case when not record_existed then record end), array_agg(false), array_agg(true))
    from (
        select distinct on (id) g.* from rowcast.grant_history g join rowcast.resources r on r.name = g.resource
        where resource = of_resource and record is not null and not is_listed and made_id < outbox_id
            and (effect = 'allow' or record_existed and outbox_id > r.trusted_since)) emptied;
$$;

-- Records what happened to a resource's table that its triggers could not report. `drift` is one of:
--   none
--   values     rows may have changed or come;
--   rows       some may have gone, too;
--   identity   any id may now be another record's.
create or replace function rowcast.note_drift(of_resource text, drift text, is_watched boolean) returns void
language plpgsql as $$
declare
    was_watched boolean := (select trusted_since <> rowcast.never() from rowcast.resources where name = of_resource);
begin
    is_watched := coalesce(is_watched, was_watched);
    if was_watched <> is_watched then
        drift := 'identity';
    elsif drift = 'none' then
        return;
    end if;
    insert into rowcast.gaps (resource, until) values (of_resource, pg_current_snapshot());
    update rowcast.resources
    set needs_check = needs_check or drift = 'rows',
        trusted_since = case
            when not is_watched then rowcast.never()
            when drift = 'identity' then nextval('rowcast.outbox_id_seq')
            else trusted_since end
    where name = of_resource;
    -- Requests wait until the sequencer has come this far.
    insert into rowcast.outbox (op) values ('R');
    insert into rowcast.change_marks (source, tenant) values (of_resource, '');
end $$;

-- Takes everything that names a resource along to its new name. All at once, since two may swap names.
create or replace function rowcast.rename_resources(renames jsonb) returns void language plpgsql as $$
begin
    perform set_config('rowcast.sequencer', 'on', true);
    update rowcast.grants set resource = renames ->> resource where renames ? resource;
    perform set_config('rowcast.sequencer', '', true);
    update rowcast.revoked_grants set resource = renames ->> resource where renames ? resource;
    update rowcast.layouts set source = renames ->> source where renames ? source and not is_directory;
    update rowcast.change_marks set source = renames ->> source where renames ? source;
    update rowcast.gaps set resource = renames ->> resource where renames ? resource;
    -- Open streams hold grants under the old names, and so do the access changes that await the sequencer.
    delete from rowcast.epoch;
    insert into rowcast.gaps select value, null, pg_current_snapshot(), true from jsonb_each_text(renames);
    update rowcast.outbox o set images = array(
        select jsonb_set(image::jsonb, '{resource}',
            coalesce(renames -> (image::jsonb ->> 'resource'), image::jsonb -> 'resource'))::text
        from unnest(o.images) image)
    where access_table = 'grants';

    with old as (delete from rowcast.resources where renames ? name or name in (select value from jsonb_each_text(renames)) returning *)
    insert into rowcast.resources
    select (jsonb_populate_record(row(gone.*)::rowcast.resources, jsonb_build_object('name', renames -> name))).*
    from (select * from old order by name) gone where renames ? name;
end $$;
