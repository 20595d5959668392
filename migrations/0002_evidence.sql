-- Version 2: packed images of named columns, and grants that change only on evidence.

-- Version 1 sequences by these names, so a gateway of that version stops here.
drop view if exists rowcast.latest_batch;
alter table rowcast.batches rename outbox to outbox_oid;
drop function if exists rowcast.outbox_since, rowcast.marks_since, rowcast.unlisted, rowcast.resolve,
    rowcast.table_news, rowcast.column_fingerprint, rowcast.displace_grants, rowcast.relist, rowcast.lock_out,
    rowcast.record_id, rowcast.listed_record, rowcast.clean_up;

-- Resources ---------------------------------------------------------------------------------------

alter table rowcast.resources
    add table_oid oid,
    -- False once it has left the file. The row stays, so that its grants follow the table if that returns.
    add is_served boolean not null default true,
    -- A record's tenant is its parent's, or is in `placement_column`, or is `fixed_tenant`.
    add parent text,
    add placement_column text,
    add fixed_tenant text,
    -- The outbox id since which every delete and key change has been seen. Older allows on records are suspended.
    add trusted_since bigint not null default 0,
    -- Rows have left the table unseen, so the allows on its records are to be checked against it.
    add needs_check boolean not null default false;

update rowcast.resources r set table_oid = (d.catalog::json -> 'resources' -> r.name ->> 'oid')::oid
from rowcast.definition d;

-- A table that has lost its trigger, or has been replaced other than by restoring the whole database.
update rowcast.resources r set trusted_since = 9223372036854775807
where not exists (
        select from pg_trigger
        where tgrelid in (r.table_oid, to_regclass(r.relation)) and tgname = 'rowcast_capture' and tgenabled = 'A')
    or r.table_oid <> to_regclass(r.relation)
        and exists (select from rowcast.batches where outbox_oid = 'rowcast.outbox'::regclass);

-- What PostgreSQL's catalogs last said of each watched table, to tell what has happened to it since.
create table rowcast.shapes (
    -- A resource's name, or the name of the directory's table of users.
    source text primary key,
    shape text not null
);

-- The sequencer fills it again.
delete from rowcast.observed;
alter table rowcast.observed rename shapes to fingerprints;

-- Changes up to `until` that cannot be sent, because what is needed to judge them was not seen.
create table rowcast.gaps (
    -- Null for a gap in the directory.
    resource text,
    -- Null for every tenant.
    tenant text,
    until pg_snapshot not null,
    -- Whether the resource's streams have been reset.
    is_announced boolean not null default false
);

-- The outbox --------------------------------------------------------------------------------------

-- How to read an outbox row's images. Each version of a table's trigger function has its own.
create table rowcast.layouts (
    id bigint primary key,
    -- A resource's name, or a table that the directory watches.
    source text not null,
    is_directory boolean not null,
    -- Null where the images are JSON objects, as version 1 wrote them.
    fields text
);
insert into rowcast.layouts select row_number() over (), name, false, null from rowcast.resources;

delete from rowcast.outbox
where pg_visible_in_snapshot(xid, (select position from rowcast.batches order by number desc limit 1));

-- `op` is Insert, Update, Delete, Truncate, Move between partitions, Actor named late, or Refresh the directory.
alter table rowcast.outbox
    add layout bigint,
    -- For an update, each old image and then its new one.
    add images text[],
    add bytes integer not null default 0,
    alter source drop not null,
    alter actor set default current_setting('rowcast.actor', true),
    alter origin set default current_setting('rowcast.origin', true),
    alter seen set default pg_current_snapshot();
-- Where a row has this in place of a layout, its images are JSON objects.
alter table rowcast.outbox rename source to access_table;

do $$
begin
    alter table rowcast.outbox alter images set compression lz4;
exception when feature_not_supported then
    -- The other method would take longer than the write itself.
    alter table rowcast.outbox alter images set storage external;
end $$;

-- With no `relation`, a row is evidence for its record's grants but yields no event, since the epoch ends below.
-- A move now has a row of its own ahead of its delete, so the ids are doubled to make room.
create temporary table rowcast_undrained on commit drop as select * from rowcast.outbox;
truncate rowcast.outbox;
alter table rowcast.outbox drop old, drop new;
insert into rowcast.outbox (xid, id, captured_at, op, access_table, relation, actor, origin, seen, tenant, layout, images, bytes)
select xid, o.id * 2 - step.back, captured_at,
    case when op = 'W' then 'R' when op = 'M' and step.back = 0 then 'D' else op end,
    case when o.tenant is not null then o.access_table end, null, actor, origin, seen, o.tenant,
    case when op <> 'W' then l.id end, array_remove(array[old, new], null),
    coalesce(octet_length(old), 0) + coalesce(octet_length(new), 0)
from rowcast_undrained o
join (values (0), (1)) step (back) on step.back = 0 or op = 'M'
left join rowcast.resources r on r.relation = o.access_table
left join rowcast.layouts l on l.source = r.name;
select setval('rowcast.outbox_id_seq', nextval('rowcast.outbox_id_seq') * 2);

-- Version 1 could not tell a move between partitions from a MERGE's delete and insert.
update rowcast.resources set trusted_since = greatest(trusted_since, nextval('rowcast.outbox_id_seq'))
where relation in (select access_table from rowcast_undrained where op = 'M');

-- Of the outbox rows with an id up to `last_id`, those visible in `position` have been sequenced. After a
-- restore, rows with a higher id carry another cluster's transaction ids.
alter table rowcast.batches add last_id bigint not null default 0;

-- Unsequenced changes that a request may have to wait for: to the directory's tables, or to a resource's keys.
create table rowcast.change_marks (
    -- A resource's name, or empty for the directory.
    source text not null,
    -- Its first 200 characters, or empty if the change may be any tenant's.
    tenant text not null,
    xid xid8 not null default pg_current_xact_id()
) with (vacuum_truncate = false);
create index on rowcast.change_marks (source, tenant, xid);
insert into rowcast.change_marks
select distinct l.source, '', o.xid from rowcast.outbox o join rowcast.layouts l on l.id = o.layout where op <> 'I'
union select '', '', xid from rowcast.access_marks where tenant = '';
delete from rowcast.access_marks where tenant = '';

-- While a backlog drains: each parent as it was before each later part of the backlog changed it.
create unlogged table rowcast.lookahead (
    -- A digest of the resource and the id.
    key bytea not null,
    cut integer not null,
    -- Null if it did not exist.
    before bytea,
    primary key (key, cut)
);

-- Grants ------------------------------------------------------------------------------------------

drop function if exists rowcast.capture, rowcast.capture_watched, rowcast.mark_update, rowcast.capture_access cascade;
drop view rowcast.live_grants;

-- `made_xid` and `made_id` place a row among the outbox's. A null `made_xid` is before all of them.
alter table rowcast.grants
    add made_xid xid8,
    add made_id bigint not null default 0,
    add is_suspended boolean not null default false;
update rowcast.grants g set made_xid = o.xid, made_id = o.id
from rowcast.outbox o
where o.access_table = 'grants' and o.op = 'I'
    and g.id = case when o.access_table = 'grants' then o.images[1]::json ->> 'id' end;
alter table rowcast.grants
    alter made_xid set default pg_current_xact_id(),
    alter made_id set default nextval('rowcast.outbox_id_seq');

alter table rowcast.tokens add made_xid xid8;
update rowcast.tokens t set made_xid = o.xid
from rowcast.outbox o
where o.access_table = 'tokens' and o.op = 'I'
    and t.id = case when o.access_table = 'tokens' then o.images[1]::json ->> 'id' end;
alter table rowcast.tokens alter made_xid set default pg_current_xact_id();

-- A record's id may be longer than an index entry can be.
drop index rowcast.grants_tenant_subject_resource_record_idx, rowcast.grants_resource_record_idx;
create index on rowcast.grants (tenant, subject, resource);
create index on rowcast.grants (resource, hashtextextended(record, 0)) where record is not null;

-- A revoked grant stays here until the changes that came before its revocation have been sequenced.
create table rowcast.revoked_grants (
    like rowcast.grants,
    revoked_xid xid8 not null default pg_current_xact_id()
) with (vacuum_truncate = false);
create index on rowcast.revoked_grants (id);
create index on rowcast.revoked_grants (tenant, subject);
create index on rowcast.revoked_grants (resource, hashtextextended(record, 0)) where record is not null;

-- What the sequencer has made of a grant, until no application holds its row locked. A null record removes it.
alter table rowcast.displaced_grants rename to grant_updates;
alter table rowcast.grant_updates
    add record_existed boolean not null default true,
    add is_suspended boolean not null default false;
create index on rowcast.grant_updates (hashtextextended(record, 0));

-- The log -----------------------------------------------------------------------------------------

-- Version 1's pages have no format version, so its epoch ends and its cursors are refused.
truncate rowcast.log, rowcast.trimmed, rowcast.epoch;
alter table rowcast.log add first_sequence bigint not null;
