-- What `migrate` stored: the file's rules, and the tables and columns that they were bound to.
create table rowcast.definition (
    only_row boolean primary key default true check (only_row),
    revision bigint not null,
    spec text not null,
    catalog text not null,
    functions text not null
);

-- What the SQL functions need to check a grant's target.
create table rowcast.resources (
    name text primary key,
    inherits boolean not null,
    relation text not null,
    key_columns text[] not null,
    key_types text[] not null
);

-- The definition as it fits today's tables. The sequencer keeps it, and every gateway serves by it.
create table rowcast.observed (
    only_row boolean primary key default true check (only_row),
    version bigint not null,
    revision bigint not null,
    catalog text not null,
    shapes text not null,
    -- Why a query of the directory is failing.
    directory_fault text
);

create table rowcast.users (
    tenant text not null,
    id text not null,
    display_name text,
    email text,
    superuser boolean not null default false,
    -- The further columns of the directory's query.
    attributes jsonb,
    -- Here, in `members` and in `grants`: the row comes from the directory, and only the sequencer changes it.
    is_listed boolean not null default false,
    primary key (tenant, id)
);
create index on rowcast.users (id);
create index on rowcast.users (tenant) where is_listed;

-- Outlives the user, so that adding them again does not revive their JWTs.
create table rowcast.session_ends (
    tenant text not null,
    user_id text not null,
    ended_at double precision not null,
    primary key (tenant, user_id)
);

create table rowcast.members (
    tenant text not null,
    user_id text not null,
    group_id text not null,
    is_listed boolean not null default false,
    primary key (tenant, user_id, group_id)
);
create index on rowcast.members (tenant, group_id, user_id);
create index on rowcast.members (tenant) where is_listed;

create table rowcast.tokens (
    id text primary key default gen_random_uuid(),
    tenant text not null,
    user_id text not null,
    name text not null,
    digest bytea not null unique,
    created_at timestamptz not null default now(),
    expires_at timestamptz
);
create index on rowcast.tokens (tenant, user_id);

-- Apart from `tokens`, so that a use never waits for a revocation or fails one.
create table rowcast.token_uses (
    token_id text primary key,
    used_at timestamptz not null
);

create table rowcast.service_keys (
    id text primary key default gen_random_uuid(),
    name text not null,
    digest bytea not null unique,
    created_at timestamptz not null default now()
);

create table rowcast.grants (
    id text primary key default gen_random_uuid(),
    tenant text not null,
    subject text not null,
    resource text,
    record text,
    effect text not null check (effect in ('allow', 'deny')),
    capability text not null check (capability in ('read', 'write')),
    filter text,
    -- Tells a grant that raced with its record's delete from one made ahead of the record.
    record_existed boolean not null default false,
    is_listed boolean not null default false
);
create index on rowcast.grants (tenant, subject, resource, record);
create index on rowcast.grants (tenant, subject) where record is null;
create index on rowcast.grants (resource, record) where record is not null;
create index on rowcast.grants (tenant) where filter is not null;
create index on rowcast.grants (tenant) where is_listed;

-- Grants that the sequencer retired (no record) or moved while an application held them locked.
create table rowcast.displaced_grants (
    id text primary key,
    record text
);

create view rowcast.live_grants as
select id, tenant, subject, resource, record, effect, capability, filter
from rowcast.grants g
where not exists (select from rowcast.displaced_grants d where d.id = g.id)
union all
select id, tenant, subject, resource, d.record, effect, capability, filter
from rowcast.displaced_grants d join rowcast.grants using (id)
where d.record is not null;

-- Images are opaque text: PostgreSQL's JSON functions throw on some values that `json` columns hold.
create table rowcast.outbox (
    xid xid8 not null default pg_current_xact_id(),
    id bigserial,
    captured_at timestamptz not null default clock_timestamp(),
    -- Insert, Update, Delete, Move out of a partition, Truncate, Actor named late, Watched table changed.
    op "char" not null,
    source text not null,
    -- The table or partition that was written. One that the sequencer never saw may have lost rows unseen.
    relation oid,
    old text,
    new text,
    actor text,
    origin text,
    -- For rows that may revoke: which transactions had certainly committed by then.
    seen pg_snapshot,
    -- For access changes: whose they are.
    tenant text,
    primary key (xid, id)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000, vacuum_truncate = false);

-- The outbox's access changes again, for requests to look up. A second index there would tax every write.
create table rowcast.access_marks (
    -- Empty for a change to the directory's watched tables.
    tenant text not null,
    xid xid8 not null default pg_current_xact_id(),
    -- Null for a grant on one record, which is no part of a caller's cached rights.
    subject text
) with (vacuum_truncate = false);
create index on rowcast.access_marks (tenant, xid);

-- Every transaction visible in the newest row's position has been sequenced. Rows are appended,
-- not updated, so that a long-open transaction does not slow the reading of the newest.
create table rowcast.batches (
    number bigint primary key,
    position pg_snapshot not null,
    -- Where the position's transaction ids mean something.
    cluster text not null,
    outbox oid not null
) with (vacuum_truncate = false);

-- A crash, a promotion or a base backup empties the unlogged tables, and so ends the epoch.
create unlogged table rowcast.epoch (
    only_row boolean primary key default true check (only_row),
    id text not null default gen_random_uuid(),
    trimmed_batch bigint not null default 0
);

create unlogged table rowcast.log (
    tenant text collate "C" not null,
    last_sequence bigint not null,
    batch bigint not null,
    written_at timestamptz not null default clock_timestamp(),
    -- Not null if the page ends with an access change: the subjects whose older cursors it voids.
    voids jsonb,
    page bytea not null,
    primary key (tenant, last_sequence)
) with (vacuum_truncate = false);
alter table rowcast.log alter page set storage external;
create index on rowcast.log (batch);
create index on rowcast.log (tenant, last_sequence) where voids is not null;

-- How far each tenant's log has been cleaned up.
create unlogged table rowcast.trimmed (
    tenant text collate "C" primary key,
    last_sequence bigint not null
);
