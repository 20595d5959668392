-- What the view pg_temp.rowcast_probe reads, through other views too. A row with no table is a view or a function,
-- which may be redefined unseen. `columns` is null where a query passes a whole row about.
with recursive used (class, oid, number) as (
    select 'pg_class'::regclass::oid, 'pg_temp.rowcast_probe'::regclass::oid, 0
    union
    select refclassid, refobjid, refobjsubid
    from used join pg_rewrite r on used.class = 'pg_class'::regclass and ev_class = used.oid
    join pg_depend on classid = 'pg_rewrite'::regclass and objid = r.oid
)
select case when relkind <> 'v' then format('%s.%I', relnamespace::regnamespace, relname) end as table,
    case when not exists (
        select from pg_rewrite where ev_class = 'pg_temp.rowcast_probe'::regclass and strpos(ev_action::text, ':varattno 0 ') > 0)
    then array_agg(number::smallint) end as columns
from used
left join pg_class c on class = 'pg_class'::regclass and c.oid = used.oid
left join pg_proc p on class = 'pg_proc'::regclass and p.oid = used.oid
where relkind in ('r', 'p', 'm', 'f') or relkind = 'v' and relname <> 'rowcast_probe' or p.provolatile <> 'i'
group by 1 order by 1
