-- Lets `headwater tail demo.documents` work as it is, where there is a service_role.

do $$
begin
    if to_regrole('service_role') is not null then
        grant usage on schema demo to service_role;
        grant select on demo.organisations, demo.shipments, demo.documents to service_role;
    end if;
end
$$;
