-- The tables that were live on Supabase are live here.

do $$
declare
    relation regclass;
begin
    for relation in
        select distinct coalesce(pg_partition_root(listed), listed)
        from pg_publication_tables,
             lateral (select format('%I.%I', schemaname, tablename)::regclass) as named (listed)
        where pubname = 'supabase_realtime' and schemaname not in ('auth', 'headwater')
    loop
        begin
            perform headwater.watch(relation);
        exception when invalid_parameter_value or insufficient_privilege then
            raise warning '% is not live: %.', relation, sqlerrm;
        end;
    end loop;
end
$$;
