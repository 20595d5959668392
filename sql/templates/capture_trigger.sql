-- Rowcast generates this function for one table, and again whenever that table's columns change.
declare
    kind "char" := case when tg_when = 'BEFORE' then 'M' else tg_op end;
    attempt integer := 0;
    olds refcursor;
    news refcursor;
    -- A row's place is its key, tenant and parent.
    old_image text; old_place text; old_tenant text;
    new_image text; new_place text; new_tenant text;
    pack text[];
    pack_bytes integer;
    -- The tenant whose requests must wait for the sequencer, or empty for all of them.
    marked text;
begin
    -- With an argument, it is the row trigger that stands in where replication fires no statement trigger.
    if tg_nargs > 0 and current_setting('session_replication_role') <> 'replica' then
        return null;
    end if;
    -- A move between partitions fires as a delete and an insert. Only a real one fires this first.
    if kind = 'M' then
        begin
            if {old_key} = {new_key} then
                return new;
            end if;
        exception when others then null;
        end;
    end if;

    -- No failure may reach the writer, so each attempt asks less of the row than the one before.
    loop
        begin
            pack := '{{}}';
            pack_bytes := 0;
            if kind = 'T' then
                marked := '';
                exit;
            end if;
            if kind <> 'I' then
                if attempt > 0 then
                    open olds for execute rowcast.fallback_query(tg_relid, tg_level, 'old_rows', attempt, {fallbacks}) using old;
                elsif tg_level = 'ROW' then
                    open olds for select {of_old};
                else
                    open olds for select {of_table} from old_rows t;
                end if;
            end if;
            if kind in ('I', 'U') then
                if attempt > 0 then
                    open news for execute rowcast.fallback_query(tg_relid, tg_level, 'new_rows', attempt, {fallbacks}) using new;
                elsif tg_level = 'ROW' then
                    open news for select {of_new};
                else
                    open news for select {of_table} from new_rows t;
                end if;
            end if;

            -- PostgreSQL appends an updated row to both transition tables at once, so they pair up by position.
            loop
                if olds is not null then
                    fetch olds into old_image, old_place, old_tenant;
                end if;
                if news is not null then
                    fetch news into new_image, new_place, new_tenant;
                end if;
                exit when not found;
                continue when old_image = new_image;
                if greatest(octet_length(old_image), octet_length(new_image))
                    > (case attempt when 0 then {largest_value} else {largest_image} end)
                then
                    raise program_limit_exceeded;
                end if;
                if {must_mark} then
                    marked := rowcast.common_tenant(marked, old_tenant, new_tenant);
                end if;
                -- Only a large statement writes inside this block, which then takes a transaction id.
                if pack_bytes > {pack_bytes} then
                    insert into rowcast.outbox (op, layout, relation, images, bytes)
                    values (kind, {layout}, tg_relid, pack, pack_bytes);
                    pack := '{{}}';
                    pack_bytes := 0;
                end if;
                if old_image is not null then
                    pack := array_append(pack, old_image);
                    pack_bytes := pack_bytes + octet_length(old_image);
                end if;
                if new_image is not null then
                    pack := array_append(pack, new_image);
                    pack_bytes := pack_bytes + octet_length(new_image);
                end if;
            end loop;
            if olds is not null then
                close olds;
            end if;
            if news is not null then
                close news;
            end if;
            exit;
        exception when others then
            attempt := attempt + 1;
            if attempt > 3 then
                raise;
            end if;
        end;
    end loop;

    if pack_bytes > 0 or kind = 'T' then
        insert into rowcast.outbox (op, layout, relation, images, bytes)
        values (kind, {layout}, tg_relid, pack, pack_bytes);
        if marked is not null then
            insert into rowcast.change_marks (source, tenant) values ({mark_source}, marked);
        end if;
        if rowcast.must_notify() then
            notify rowcast_outbox;
        end if;
    end if;
    return new;
end
