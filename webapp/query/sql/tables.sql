-- The tables, views and composite types whose oids are $1, as JSON.
with recursive wanted as (
    select * from pg_attribute where attrelid = any($1::oid[]) and attnum > 0 and not attisdropped
), under_domains as (
    select distinct atttypid as type, atttypid as base from wanted
    union all
    select d.type, t.typbasetype from under_domains d join pg_type t on t.oid = d.base
    where t.typtype = 'd'
), representations as (
    select castsource as source, casttarget as target, format('%s.%I', pronamespace::regnamespace, proname) as function
    from pg_cast join pg_proc p on p.oid = castfunc
    where castcontext = 'i' and pg_cast.oid >= 16384
), types as (
    select d.type, base.typname, base.typtype, pg_get_expr(own.typdefaultbin, 0) as default_sql,
        (select function from representations
         where own.typtype = 'd' and (source, target) = (d.type, 'json'::regtype)) as to_json,
        (select function from representations
         where own.typtype = 'd' and (source, target) = ('text'::regtype, d.type)) as from_text,
        (select function from representations
         where own.typtype = 'd' and (source, target) = ('json'::regtype, d.type)) as from_json
    from under_domains d
    join pg_type base on base.oid = d.base and base.typtype <> 'd'
    join pg_type own on own.oid = d.type
), columns as (
    select attrelid, json_agg(json_build_object(
        'name', attname,
        'type', format_type(atttypid, atttypmod),
        'base_type', t.typname,
        'equal_as_text',
            (t.typname in ('int2', 'int4', 'int8', 'uuid', 'text', 'varchar') or t.typtype = 'e')
            and coalesce((select collisdeterministic from pg_collation where oid = attcollation), true),
        'to_json', t.to_json,
        'from_text', t.from_text,
        'from_json', t.from_json
    ) order by attnum) as columns
    from wanted join types t on t.type = atttypid
    group by attrelid
)
select coalesce(json_agg(json_build_object(
    'oid', c.oid::bigint,
    'schema', nspname,
    'name', relname,
    'columns', coalesce(columns, '[]'),
    'primary_key', array(
        select attname
        from pg_constraint, unnest(conkey) with ordinality as key (number, place), pg_attribute
        where (conrelid, contype, attrelid, attnum) = (c.oid, 'p', c.oid, number)
        order by place
    )
)), '[]')
from pg_class c
join pg_namespace n on n.oid = relnamespace
left join columns on attrelid = c.oid
where c.oid = any($1::oid[])
