-- Rowcast generates this function for one table, and again whenever that table's columns change.
declare
    -- A row's place is its key, tenant and parent.
    old_image text; old_place text; old_tenant text;
    new_image text; new_place text; new_tenant text;
    pack text[];
    pack_bytes integer;
    -- The tenant whose requests must wait for the sequencer, or empty for all of them.
    marked text;
    attempt integer;
    olds refcursor;
    news refcursor;
begin
    -- Most statements write one row, and PostgreSQL prepares every expression that runs again in every transaction.
    -- So that case comes first, and is short. Several rows, or any failure, lead on to the loop below.
    begin
        if tg_level = 'ROW' then
            -- With an argument, this trigger only stands in where replication fires no statement trigger.
            if tg_nargs > 0 and current_setting('session_replication_role') <> 'replica' then
                return null;
            end if;
            -- A move between partitions fires as a delete and an insert. Only a real one fires this first.
            if tg_when = 'BEFORE' then
                if {old_place} = {new_place} then
                    return new;
                end if;
            end if;
            if tg_op <> 'DELETE' then
                {assign_new}
            end if;
            if tg_op <> 'INSERT' then
                {assign_old}
            end if;
        elsif tg_op = 'INSERT' then
            select {of_inserted} into strict new_image, new_tenant from new_rows t;
        elsif tg_op = 'UPDATE' then
            select {of_old_row}, {of_table} into strict old_image, old_place, old_tenant, new_image, new_place, new_tenant
            from old_rows o, new_rows t;
        elsif tg_op = 'DELETE' then
            select {of_table} into strict old_image, old_place, old_tenant from old_rows t;
        end if;
        pack_bytes := coalesce(octet_length(old_image), 0) + coalesce(octet_length(new_image), 0);
        if old_image = new_image then
            return new;
        elsif pack_bytes between 1 and {largest_value} then
            pack := array_remove(array[old_image, new_image], null);
            if {must_mark} then
                marked := rowcast.common_tenant(null, old_tenant, new_tenant);
            end if;
        end if;
    exception
        when no_data_found then return new;
        when others then pack := null;
    end;

    -- No failure may reach the writer, so each attempt asks less of the rows than the one before.
    while pack is null loop
        begin
            attempt := coalesce(attempt + 1, case tg_level when 'ROW' then 1 else 0 end);
            new_image := null;
            pack := '{{}}';
            pack_bytes := 0;
            if tg_op = 'TRUNCATE' then
                marked := '';
                exit;
            end if;
            if tg_op <> 'INSERT' then
                if attempt > 0 then
                    open olds for execute rowcast.fallback_query(tg_relid, tg_level, 'old_rows', attempt, {fallbacks}) using old;
                else
                    open olds for select {of_table} from old_rows t;
                end if;
            end if;
            if tg_op <> 'DELETE' and tg_when = 'AFTER' then
                if attempt > 0 then
                    open news for execute rowcast.fallback_query(tg_relid, tg_level, 'new_rows', attempt, {fallbacks}) using new;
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
                    values (tg_op::"char", {layout}, tg_relid, pack, pack_bytes);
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
        exception when others then
            pack := null;
            if attempt = 3 then
                raise;
            end if;
        end;
    end loop;

    if pack_bytes > 0 or tg_op = 'TRUNCATE' then
        insert into rowcast.outbox (op, layout, relation, images, bytes)
        values (case tg_when when 'BEFORE' then 'M' else tg_op end::"char", {layout}, tg_relid, pack, pack_bytes);
        if marked is not null then
            insert into rowcast.change_marks (source, tenant) values ({mark_source}, marked);
        end if;
        if rowcast.must_notify() then
            notify rowcast_outbox;
        end if;
    end if;
    return new;
end
