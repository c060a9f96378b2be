-- This database's sessions. Their statements are left out, as those may hold values.
select pid, application_name, coalesce(state, 'not shown') as state, wait_event,
       extract(epoch from now() - state_change)::float as seconds
from pg_stat_activity
where datname = current_database() and usename is not null
order by application_name, pid
