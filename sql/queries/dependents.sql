-- What `drop schema rowcast cascade` would take from outside that schema.
select distinct pg_describe_object(classid, objid, objsubid) as dependent
from pg_depend,
    pg_identify_object_as_address(refclassid, refobjid, 0) used,
    pg_identify_object_as_address(classid, objid, 0) dependent
where deptype = 'n' and refobjid >= 16384
    and (used.object_names[1] = 'rowcast' or starts_with(used.object_names[1], 'rowcast.')) and used.type <> 'schema'
    and dependent.object_names[1] <> 'rowcast' and not starts_with(dependent.object_names[1], 'rowcast.')
order by 1
