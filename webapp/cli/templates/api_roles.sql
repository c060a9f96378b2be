-- The roles that tokens name. They can reach nothing of yours until you grant it.
-- What this host forbids is skipped, and printed for an administrator to run.

do $$
declare
    -- From PostgreSQL 16, being a member of a role, or its creator, is not enough to switch to it.
    has_set_option constant boolean := current_setting('server_version_num')::integer >= 160000;
    api_role text;
    needed text[] := '{}';
    refused text[] := '{}';
    command text;
begin
    foreach api_role in array '{anon, authenticated, service_role}'::text[] loop
        if to_regrole(api_role) is null then
            needed := needed || format('create role %I nologin', api_role);
        end if;
        if not exists (
            select from pg_roles
            where rolname = api_role
              and pg_has_role(oid, case when has_set_option then 'set' else 'member' end)
        ) then
            needed := needed || format(
                'grant %I to %I%s',
                api_role, current_user, case when has_set_option then ' with set true' end
            );
        end if;
    end loop;
    if not exists (select from pg_roles where rolname = 'service_role' and rolbypassrls) then
        needed := needed || 'alter role service_role bypassrls'::text;
    end if;

    foreach command in array needed loop
        begin
            execute command;
        exception
            -- Roles belong to the whole server, so another database may have just done the same.
            when duplicate_object or unique_violation then null;
            when insufficient_privilege or undefined_object then refused := refused || command;
        end;
    end loop;

    if refused <> '{}' then
        raise warning '% may not finish setting up the API roles. Have an administrator run: %;',
            current_user, array_to_string(refused, '; ');
    end if;
end
$$;
