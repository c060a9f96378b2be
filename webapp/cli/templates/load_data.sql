-- Loads users.csv and data.sql, all or nothing:  psql "$DATABASE_URL" -f load_data.sql
--
-- The rows already hold what triggers did to them, and may refer to each other in any order.
-- Only a superuser can suspend triggers and foreign keys outright, so this sets them aside.

\set ON_ERROR_STOP on
begin;
set search_path = '';

create temporary table set_aside as
with tables as (
    select oid::regclass as relation, relforcerowsecurity
    from pg_class
    where relkind in ('r', 'p') and pg_has_role(relowner, 'usage')
      and relnamespace::regnamespace::text !~ '^(headwater|pg_|information_schema$)'
)
select 1 as step, format('alter table %s no force row level security', relation) as remove,
       format('alter table %s force row level security', relation) as restore
from tables where relforcerowsecurity
union all
select 2, format('alter table only %s disable trigger %I', relation, tgname),
       format('alter table only %s enable %s trigger %I',
              relation, case tgenabled when 'A' then 'always' end, tgname)
from tables join pg_trigger on tgrelid = relation
where not tgisinternal and tgenabled in ('O', 'A') and tgname !~ '^headwater_'
union all
select 3, format('alter table %s drop constraint %I', relation, conname),
       format('alter table %s add constraint %I %s',
              relation, conname, pg_get_constraintdef(pg_constraint.oid))
from tables join pg_constraint on conrelid = relation
where contype = 'f' and conparentid = 0;

select remove from set_aside order by step \gexec

\copy auth.users (id, email, phone, raw_app_meta_data, raw_user_meta_data, created_at) from 'users.csv' csv
\i data.sql

select restore from set_aside order by step desc \gexec
commit;
