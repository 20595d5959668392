select
    to_json(array(
        select json_build_object(
            'columns', array(
                select attname from unnest(indkey[0:indnkeyatts - 1]) with ordinality as key (number, place)
                left join pg_attribute on attrelid = indrelid and attnum = number order by place),
            'is_primary', indisprimary, 'is_unique', indisunique, 'is_deferrable', not indimmediate)
        from pg_index where indrelid = $1 and indisvalid and indpred is null order by indexrelid))::text as indexes,
    to_json(array(
        select json_build_object('column', own.attname, 'table', confrelid::bigint, 'to', other.attname, 'is_valid', convalidated)
        from pg_constraint
        join pg_attribute own on own.attrelid = conrelid and own.attnum = conkey[1]
        join pg_attribute other on other.attrelid = confrelid and other.attnum = confkey[1]
        where conrelid = $1 and contype = 'f' and cardinality(conkey) = 1 order by conname))::text as foreign_keys
