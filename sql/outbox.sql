-- How the sequencer reads the outbox: by the difference between two snapshots.

create or replace view rowcast.latest_batch as select * from rowcast.batches order by number desc limit 1;

-- The transactions that `until` sees and `since` does not, as ranges of ids. Those still open lie between the
-- ranges, so that their uncommitted rows are never scanned.
create or replace function rowcast.committed_between(since pg_snapshot, until pg_snapshot)
returns table (first xid8, last xid8) language plpgsql immutable rows 2 as $$
declare
    next_id bigint := pg_snapshot_xmax(since)::text;
    open_id bigint;
begin
    for first in select pg_snapshot_xip(since) loop
        last := first;
        if pg_visible_in_snapshot(first, until) then
            return next;
        end if;
    end loop;
    for open_id in select pg_snapshot_xip(until)::text union all select pg_snapshot_xmax(until)::text loop
        if open_id > next_id then
            first := next_id::text;
            last := (open_id - 1)::text;
            return next;
        end if;
        next_id := greatest(next_id, open_id + 1);
    end loop;
end $$;

create or replace function rowcast.outbox_between(since pg_snapshot, until pg_snapshot) returns setof rowcast.outbox
language sql stable as $$
    select o.* from rowcast.committed_between(since, until) r,
        lateral (select * from rowcast.outbox where xid between r.first and r.last offset 0) o
$$;

-- Some encodings, such as WIN1252, can store characters that have no UTF-8 form. Each becomes a question mark, or
-- the sequencer could not even fetch its row.
create or replace function rowcast.without_untranslatable(value text) returns text language plpgsql stable strict as $$
begin
    perform convert_to(value, 'UTF8');
    return value;
exception when untranslatable_character then
    return case when length(value) = 1 then '?' else
        rowcast.without_untranslatable(left(value, length(value) / 2))
        || rowcast.without_untranslatable(right(value, -(length(value) / 2))) end;
end $$;

create or replace function rowcast.fetchable(value text) returns text language sql stable
return case when getdatabaseencoding() = 'UTF8' then value else rowcast.without_untranslatable(value) end;

create or replace function rowcast.fetchable(images text[]) returns text[] language plpgsql stable as $$
begin
    return array(select rowcast.without_untranslatable(image) from unnest(images) image);
end $$;

-- What an outbox row counts for in a batch's budget.
create or replace function rowcast.weight(bytes integer) returns integer language sql immutable return bytes + 512;

-- The weight of what committed between two snapshots, counted only until it is past the budget.
create or replace function rowcast.weight_between(since pg_snapshot, until pg_snapshot, budget bigint)
returns table (weight bigint) language sql stable as $$
    select coalesce(sum(rowcast.weight(bytes)), 0)
    from (select bytes from rowcast.outbox_between(since, until) limit budget / rowcast.weight(0) + 1) o
$$;

-- Cuts a backlog. Every outbox row holds the snapshot in which it was written, and a snapshot is an exact prefix
-- of the commit order, so any of them can end a batch as if the sequencer had taken it itself. This finds one
-- that lies about `budget` after `since`, or gives the present.
create or replace function rowcast.next_cut(since pg_snapshot, budget bigint, out cut text, out weight bigint)
language plpgsql stable set enable_bitmapscan = off as $$
declare
    first_id xid8 := pg_snapshot_xmax(since);
    last_id xid8;
    writer record;
    has_candidate boolean := false;
begin
    weight := 0;
    cut := pg_current_snapshot();
    for writer in select xid, bytes, seen from rowcast.outbox where xid >= first_id order by xid loop
        if weight > budget and has_candidate then
            last_id := writer.xid;
            exit;
        end if;
        weight := weight + rowcast.weight(writer.bytes);
        has_candidate := has_candidate or coalesce(pg_snapshot_xmax(writer.seen) > first_id, false);
    end loop;
    if last_id is null then
        return;
    end if;

    select xid, seen, pg_snapshot_xmax(seen) as xmax into writer
    from rowcast.outbox
    where xid between first_id and last_id and pg_snapshot_xmax(seen) > first_id
    order by abs(pg_snapshot_xmax(seen)::text::bigint - last_id::text::bigint) limit 1;
    -- A transaction's own snapshot does not list it as open.
    cut := format('%s:%s:%s', pg_snapshot_xmin(writer.seen), writer.xmax, array_to_string(array(
        select pg_snapshot_xip(writer.seen) union select writer.xid where writer.xid < writer.xmax order by 1), ','));
end $$;

-- A truncate is quicker, but it would wait for as long as a dump runs.
create or replace function rowcast.clear_lookahead() returns void language plpgsql as $$
begin
    if exists (select from rowcast.lookahead) then
        lock table rowcast.lookahead nowait;
        truncate rowcast.lookahead;
    end if;
exception when lock_not_available then
    delete from rowcast.lookahead;
end $$;

-- After a restore, the outbox's transaction ids mean nothing. Nobody can ask for those events, but their evidence
-- still counts, so the unsequenced rows become one transaction, this one, and lose their `relation`.
create or replace function rowcast.adopt_outbox() returns void language plpgsql as $$
declare
    latest rowcast.batches := (select b from rowcast.batches b order by number desc limit 1);
begin
    delete from rowcast.outbox where id <= latest.last_id and pg_visible_in_snapshot(xid, latest.position);
    update rowcast.outbox set xid = pg_current_xact_id(), seen = null, relation = null;
    update rowcast.grants
    set made_xid = case when made_id > latest.last_id or not pg_visible_in_snapshot(made_xid, latest.position)
        then pg_current_xact_id() end
    where made_xid is not null;
    update rowcast.tokens set made_xid = null where made_xid is not null;
    delete from rowcast.revoked_grants;
    delete from rowcast.access_marks;
    delete from rowcast.change_marks;
    insert into rowcast.change_marks (source, tenant) select name, '' from rowcast.resources;
    perform rowcast.refresh_directory();
    delete from rowcast.gaps;
    delete from rowcast.epoch;
    insert into rowcast.batches
    select latest.number + 1, pg_current_snapshot(), system_identifier, 'rowcast.outbox'::regclass, latest.last_id
    from pg_control_system();
end $$;
