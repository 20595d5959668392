-- Grants that the installing role has made to others are left alone.
revoke all on all functions in schema rowcast from public;
grant usage on schema rowcast to public;
grant execute on function rowcast.act_as to public;
