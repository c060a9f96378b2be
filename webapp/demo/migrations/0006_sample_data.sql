-- Made-up cargo, money and vessels. There is no user here, so nobody can sign in to see them.

-- What every new organisation starts with.
create procedure demo.add_sample_data(organisation bigint) language plpgsql as $$
declare
    coffee bigint;
begin
    insert into demo.shipments
        (organisation_id, reference, cargo, origin, destination, container, packages, gross_kg)
    values (organisation, 'HW-1042', 'Green coffee', 'Santos', 'Rotterdam', 'CSQU3054383', 320, 19360)
    returning id into coffee;

    insert into demo.shipments
        (organisation_id, reference, cargo, origin, destination, container, packages, gross_kg)
    values (organisation, 'HW-1057', 'Roasting machines', 'Shanghai', 'Singapore', 'MSKU9070323', 14, 8200);

    insert into demo.documents (shipment_id, name, status) values
        (coffee, 'Bill of lading', 'verified'),
        (coffee, 'Commercial invoice', 'pending'),
        (coffee, 'Certificate of origin', 'rejected');

    insert into demo.accounts (organisation_id, name, balance) values
        (organisation, 'Operating', 48000),
        (organisation, 'Customs duty', 12500),
        (organisation, 'Freight', 6400);
end
$$;

insert into demo.organisations (name) values ('Sample Importers'), ('Sample Traders');
call demo.add_sample_data(1);
call demo.add_sample_data(2);

insert into demo.ports (code, name, longitude, latitude) values
    ('BRSSZ', 'Santos', -46.3, -24.0),
    ('NLRTM', 'Rotterdam', 4.1, 51.9),
    ('USNYC', 'New York', -74.0, 40.7),
    ('ZACPT', 'Cape Town', 18.4, -33.9),
    ('KEMBA', 'Mombasa', 39.7, -4.1),
    ('INBOM', 'Mumbai', 72.8, 18.9),
    ('SGSIN', 'Singapore', 103.8, 1.3),
    ('CNSHA', 'Shanghai', 121.8, 31.2);

insert into demo.routes (origin, destination, waypoints) values
    ('BRSSZ', 'NLRTM', '-46.3 -24, -39 -23, -32 -7, -21 16, -19 29, -10.5 43, -5.5 49, 1.5 50.8, 4.1 51.9'),
    ('NLRTM', 'USNYC', '4.1 51.9, 1.5 50.8, -6 49.3, -30 47, -50 42, -69 40, -74 40.7'),
    ('BRSSZ', 'ZACPT', '-46.3 -24, -15 -32, 18.4 -33.9'),
    ('ZACPT', 'SGSIN', '18.4 -33.9, 19 -36, 28 -35.5, 50 -28, 94 6.5, 98 5.8, 103.8 1.3'),
    ('KEMBA', 'INBOM', '39.7 -4.1, 55 5, 72.8 18.9'),
    ('CNSHA', 'SGSIN', '121.8 31.2, 123 29, 119.5 24, 113 14, 105 2, 103.8 1.3');

insert into demo.vessels (route_id, name) values
    (1, 'Southern Tern'), (2, 'Atlantic Petrel'), (3, 'Cape Gannet'),
    (4, 'Indian Skimmer'), (5, 'Monsoon Swift'), (6, 'Pacific Heron');
