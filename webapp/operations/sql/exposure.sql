-- What the API's roles can reach in the served schemas with no policy in the way.
with api_roles as (
    -- A role that skips policies is meant to reach everything.
    select oid, rolname from pg_roles
    where rolname = any(%(roles)s) and not (rolbypassrls or rolsuper)
), served as (
    select oid from pg_namespace where nspname = any(%(schemas)s)
), reachable as (
    select c.*, array(
        select rolname from api_roles r
        where has_schema_privilege(r.oid, relnamespace, 'usage')
          and (has_any_column_privilege(r.oid, c.oid, 'select, insert, update')
               or has_table_privilege(r.oid, c.oid, 'delete'))
          -- Where policies are on, only a member of the owning role gets past them.
          and not (relrowsecurity and (relforcerowsecurity or not pg_has_role(r.oid, relowner, 'usage')))
        order by rolname
    ) as roles
    from pg_class c
    where relnamespace in (select oid from served) and not relispartition
      and relkind in ('r', 'p', 'v', 'm', 'f')
      and not exists (
          select from pg_options_to_table(reloptions)
          where case when option_name = 'security_invoker' then option_value::bool end
      )
      -- An extension's own, such as PostGIS's list of projections, hold nobody's data.
      and not exists (select from pg_depend where (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
)
select case when relrowsecurity then 'owned table' when relkind in ('r', 'p') then 'table'
            when relkind = 'v' then 'view' else 'copy' end as kind,
       format('%%s.%%I', relnamespace::regnamespace, relname) as name, roles,
       coalesce(obj_description(oid, 'pg_class'), '') as comment
from reachable where roles <> '{}'
union all
select * from (
    select 'function',
           format('%%s.%%I(%%s)', pronamespace::regnamespace, proname, pg_get_function_identity_arguments(p.oid)),
           array(
               select rolname from api_roles r
               where has_schema_privilege(r.oid, pronamespace, 'usage')
                 and has_function_privilege(r.oid, p.oid, 'execute')
               order by rolname
           ) as roles,
           coalesce(obj_description(p.oid, 'pg_proc'), '')
    from pg_proc p
    where prosecdef and pronamespace in (select oid from served)
      and prorettype not in ('trigger'::regtype, 'event_trigger'::regtype)
) definers where roles <> '{}'
order by name
