-- What the view pg_temp.rowcast_probe reads, through other views too: tables by name, and as null each view or
-- function, which may be redefined unseen.
with recursive used (class, oid) as (
    select 'pg_class'::regclass::oid, 'pg_temp.rowcast_probe'::regclass::oid
    union
    select refclassid, refobjid
    from used join pg_rewrite r on used.class = 'pg_class'::regclass and ev_class = used.oid
    join pg_depend on classid = 'pg_rewrite'::regclass and objid = r.oid
)
select case when relkind <> 'v' then format('%s.%I', relnamespace::regnamespace, relname) end
from used
left join pg_class c on class = 'pg_class'::regclass and c.oid = used.oid
left join pg_proc p on class = 'pg_proc'::regclass and p.oid = used.oid
where relkind in ('r', 'p', 'm', 'f') or relkind = 'v' and relname <> 'rowcast_probe' or p.provolatile <> 'i'
order by 1
