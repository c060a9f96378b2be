-- Lets signed-in users read. Where the host forbids managing roles this still succeeds,
-- and the demo's page says what an administrator has to run.

do $$
begin
    if to_regrole('authenticated') is null then
        create role authenticated nologin;
    end if;
exception
    -- Roles belong to the whole cluster, so another database may be making this one right now.
    when duplicate_object or unique_violation or insufficient_privilege then null;
end
$$;

do $$
declare
    -- From PostgreSQL 16, being a member of a role is no longer enough to switch to it.
    may_switch text := case
        when current_setting('server_version_num')::integer >= 160000 then 'set' else 'member'
    end;
begin
    if to_regrole('authenticated') is null then
        return;
    end if;

    grant usage on schema demo to authenticated;
    grant select on demo.organisations, demo.shipments, demo.documents to authenticated;

    begin
        if not pg_has_role('authenticated', may_switch) then
            grant authenticated to current_user;
        end if;
    exception
        when unique_violation or insufficient_privilege then null;
    end;
end
$$;
