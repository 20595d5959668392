-- Cleaning up, and what `doctor` and the metrics ask about it.

-- One bounded round of cleaning. True if there is more to do.
create or replace function rowcast.clean_up(retention_seconds double precision, most integer)
returns boolean language plpgsql
set enable_seqscan = off set jit = off set synchronous_commit = off as $$
declare
    newest rowcast.batches := (select b from rowcast.batches b order by number desc limit 1);
    horizon timestamptz := now() - make_interval(secs => retention_seconds);
    outbox_rows integer;
    pages integer;
    last_batch bigint;
begin
    if newest.outbox_oid <> 'rowcast.outbox'::regclass then
        return false;
    end if;
    delete from rowcast.outbox where ctid = any (array(
        select ctid from rowcast.outbox
        where xid < pg_snapshot_xmax(newest.position) and pg_visible_in_snapshot(xid, newest.position) limit most));
    get diagnostics outbox_rows = row_count;
    delete from rowcast.access_marks where pg_visible_in_snapshot(xid, newest.position);
    delete from rowcast.change_marks where pg_visible_in_snapshot(xid, newest.position);
    delete from rowcast.revoked_grants where pg_visible_in_snapshot(revoked_xid, newest.position);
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
    from (
        select o.captured_at from rowcast.latest_batch b, rowcast.outbox_between(b.position, pg_current_snapshot()) o
        limit 100000) pending
$$;
