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
