-- Watched tables whose changes are not being logged, or cannot be streamed.
select * from (
    select format('%s.%I', relnamespace::regnamespace, relname) as name, omitted,
           headwater.obstacle(relation, omitted) as obstacle,
           array(
               select format('%s on %s', tgname, tgrelid::regclass) from pg_trigger
               where tgname like 'headwater\_%' and tgenabled not in ('O', 'A')
                 and coalesce(pg_partition_root(tgrelid), tgrelid) = relation
               order by 1
           ) as disabled,
           (select count(*) < 4 from pg_trigger
            where tgrelid = relation and tgname like 'headwater\_%') as lacks_triggers
    from headwater.watched join pg_class c on c.oid = relation
) watched
where obstacle is not null or disabled <> '{}' or lacks_triggers
order by name
