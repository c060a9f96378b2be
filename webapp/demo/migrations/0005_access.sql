-- Who may read what. No token may write: that goes through the app's routes.

do $$
declare
    name text;
begin
    for name in select tablename from pg_tables where schemaname = 'demo' loop
        execute format('alter table demo.%I enable row level security', name);
    end loop;

    foreach name in array
        '{users, shipments, documents, nodes, checks, messages, accounts, transfers}'::text[]
    loop
        execute format(
            $policy$
            create policy own_organisation on demo.%I for select
            using (organisation_id = (select headwater.claims() ->> 'demo_organisation_id')::bigint)
            $policy$, name);
    end loop;
end
$$;

create policy own on demo.tasks for select using (user_id::text = (select headwater.user_id()));
create policy shared on demo.ports for select using (true);
create policy shared on demo.routes for select using (true);
create policy shared on demo.vessels for select using (true);

-- Whatever the database's default privileges have granted on these is taken back.
call headwater.make_private(
    'table', 'demo.organisations', 'demo.credentials', 'demo.sessions', 'demo.attempts', 'demo.jobs'
);

-- A procedure, so that an administrator who has to make the role can call it afterwards.
create procedure demo.grant_access() language plpgsql as $$
declare
    reader name;
begin
    for reader in select rolname from pg_roles where rolname in ('headwater_demo', 'service_role')
    loop
        execute format('grant usage on schema demo to %I', reader);
        execute format(
            'grant select on demo.users, demo.tasks, demo.shipments, demo.documents, demo.nodes,
                demo.checks, demo.messages, demo.accounts, demo.transfers, demo.ports, demo.routes,
                demo.vessels to %I', reader);
    end loop;
end
$$;

-- Anyone can sign up, so demo users get a role of their own and never `authenticated`.
-- Where the host forbids managing roles this still succeeds, and the page says what to run.
do $$
begin
    begin
        create role headwater_demo nologin;
    exception when duplicate_object or unique_violation or insufficient_privilege then null;
    end;
    grant headwater_demo to current_user;
exception when undefined_object or unique_violation or insufficient_privilege then null;
end
$$;

call demo.grant_access();
