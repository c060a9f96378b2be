-- The newest events, or with a tick and a number, that one. Of a row, only its key is ever shown.
select later.n as tick, later.nonce, later.taken_at, e.xid::text, e.seq, e.kind::text, e.relid,
       e.topic, e.recipient, nspname as schema, relname as table,
       later.resets is null or e.relid = any(later.resets) as was_reset,
       -- A row that was logged under other columns cannot be read by today's.
       case when e.relid <> 0 and since_tick < later.n and length(coalesce(e.new, e.old)) < 100000
            then coalesce(e.new, e.old) end as version,
       array(
           select case when attnum = any(conkey) then attname end
           from pg_attribute join pg_constraint on (conrelid, contype) = (attrelid, 'p')
           where attrelid = e.relid and attnum > 0 and not attisdropped order by attnum
       ) as key_names
from (
    select * from headwater.ticks
    where n between coalesce(%(tick)s::bigint, 0) and coalesce(%(tick)s, 9223372036854775807)
    order by n desc limit %(most)s
) later
join headwater.ticks earlier on earlier.n = later.n - 1
cross join lateral (
    select * from headwater.batch(earlier.snapshot, later.snapshot)
    where %(seq)s::bigint is null or seq = %(seq)s
    limit %(most)s
) e
left join headwater.shapes using (relid)
left join pg_class c on c.oid = e.relid
left join pg_namespace n on n.oid = relnamespace
order by later.n desc, e.seq desc
limit %(most)s
