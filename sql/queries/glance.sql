-- A cheap digest that changes with the definition, the tables named in $1, or the relations in $2.
select concat_ws(' ',
    (select revision from rowcast.definition),
    (select array_agg(concat(name, oid, row_security_active(oid)) order by name)
        from unnest($1) name, lateral (select oid from pg_class where oid = to_regclass(name) offset 0) found),
    (select sum(hashtext(concat(oid, ' ', xmin, ' ', relfilenode))) from pg_class where oid = any ($2)),
    (select sum(hashtext(concat(oid, ' ', xmin))) from pg_trigger where tgrelid = any ($2)),
    (select sum(hashtext(concat(inhrelid, ' ', xmin))) from pg_inherits where inhparent = any ($2)),
    (select * from rowcast.column_fingerprint($2)))
