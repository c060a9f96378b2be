-- What the API's roles can reach through the served schemas with no policy in the way.
with recursive api_roles as (
    -- A role that skips policies is meant to reach everything.
    select oid, rolname from pg_roles
    where rolname = any(%(roles)s) and not (rolbypassrls or rolsuper)
), entrances as (
    select r.oid as role, rolname, n.oid as schema from api_roles r, pg_namespace n
    where nspname = any(%(schemas)s) and has_schema_privilege(r.oid, n.oid, 'usage')
), granted as (
    select r.oid as role, rolname, c.oid as relation from api_roles r, pg_class c
    where relkind in ('r', 'p', 'v', 'm', 'f')
      and (has_any_column_privilege(r.oid, c.oid, 'select, insert, update')
           or has_table_privilege(r.oid, c.oid, 'delete'))
), invoker_views as (
    select c.oid from pg_class c, pg_options_to_table(reloptions)
    where case when option_name = 'security_invoker' then option_value::bool end
), reached as (
    select granted.* from granted
    join pg_class c on c.oid = relation and not relispartition
    join entrances e on (e.role, e.schema) = (granted.role, relnamespace)
    union
    -- Such a view is only as safe as what it reads, in whichever schema that is.
    select granted.* from reached
    join pg_rewrite rule on ev_class = reached.relation and ev_class in (table invoker_views)
    join pg_depend on (classid, objid, refclassid) = ('pg_rewrite'::regclass, rule.oid, 'pg_class'::regclass)
    join granted on (granted.role, granted.relation) = (reached.role, refobjid)
), exposures as (
    select case when relrowsecurity then 'owned table' when relkind in ('r', 'p') then 'table'
                when relkind <> 'v' then 'copy'
                when current_setting('server_version_num')::int < 150000 then 'view before 15'
                else 'view' end as kind,
           format('%%s.%%I', relnamespace::regnamespace, relname) as name,
           obj_description(c.oid, 'pg_class') as comment, role, rolname
    from reached join pg_class c on c.oid = relation
    where c.oid not in (table invoker_views)
      -- Where policies are on, only a member of the owning role gets past them.
      and not (relrowsecurity and (relforcerowsecurity or not pg_has_role(role, relowner, 'usage')))
      -- An extension's own, such as PostGIS's list of projections, hold nobody's data.
      and not exists (select from pg_depend where (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
    union all
    select 'function',
           format('%%s.%%I(%%s)', pronamespace::regnamespace, proname, pg_get_function_identity_arguments(p.oid)),
           obj_description(p.oid, 'pg_proc'), role, rolname
    from pg_proc p join entrances on schema = pronamespace
    where prosecdef and prokind = 'f' and has_function_privilege(role, p.oid, 'execute')
      -- An extension's are not the app's to change, and with no grant by name the API refuses them.
      and not (proacl is null and exists (
          select from pg_depend where (classid, objid, deptype) = ('pg_proc'::regclass, p.oid, 'e')
      ))
      and prorettype not in ('trigger'::regtype, 'event_trigger'::regtype)
)
select kind, name, coalesce(comment, '') as comment,
       array_agg(distinct exposures.rolname order by exposures.rolname) as roles,
       -- The grant may be to any role whose rights these inherit.
       array_agg(distinct holder.rolname order by holder.rolname) as holders
from exposures join pg_roles holder on pg_has_role(role, holder.oid, 'usage')
group by kind, name, comment
order by name
