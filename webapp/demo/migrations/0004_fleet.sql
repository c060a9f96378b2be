-- Ports, routes and vessels, which all organisations share.

create table demo.ports (
    code      text primary key,  -- UN/LOCODE
    name      text not null,
    longitude double precision not null,
    latitude  double precision not null
);

create table demo.routes (
    id          bigint generated always as identity primary key,
    origin      text not null references demo.ports,
    destination text not null references demo.ports,
    waypoints   text not null  -- Longitude and latitude, as in '4 52, 1.5 51'.
);

create table demo.vessels (
    id        bigint generated always as identity primary key,
    route_id  bigint not null references demo.routes,
    name      text not null,
    longitude double precision,
    latitude  double precision,
    moved_at  timestamptz not null default 'epoch'
);

select headwater.watch('demo.vessels');

-- PostGIS may be installed long after this migration, so the app calls this once it is there.
-- An app that requires PostGIS would declare these columns with their tables.
create procedure demo.add_geography() language plpgsql as $$
begin
    -- Callers take turns. A later one stops here, or it could deadlock with queries of the map.
    lock table demo.ports;
    if to_regclass('demo.vessels_location') is not null then
        return;
    end if;
    alter table demo.ports add if not exists location geography(point)
        generated always as (st_point(longitude, latitude)::geography) stored;
    alter table demo.routes add if not exists path geometry(linestring, 4326)
        generated always as (st_geomfromtext('linestring(' || waypoints || ')', 4326)) stored;
    alter table demo.vessels add if not exists location geography(point)
        generated always as (st_point(longitude, latitude)::geography) stored;
    create index if not exists ports_location on demo.ports using gist (location);
    create index if not exists vessels_location on demo.vessels using gist (location);
end
$$;
