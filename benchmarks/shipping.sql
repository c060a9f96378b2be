-- 100 organisations, each with 1,000 shipments of 3 documents of 2 checks.
create table shipments (
    id int primary key, org_id int not null, ref text, status text, origin text, value_cents int
);
create table documents (id int primary key, org_id int not null, shipment_id int references shipments, name text);
create table checks (
    document_id int references documents, rule text, org_id int not null, passed bool,
    primary key (document_id, rule)
);
create table notes (id int generated always as identity primary key, org_id int not null, body text, rank int);

insert into shipments
select n, n / 1000, 'S-' || n, (array['draft', 'sailing', 'landed'])[n % 3 + 1], md5(n::text), n * 7
from generate_series(0, 99999) n;
insert into documents select n, n / 3000, n / 3, 'document ' || n from generate_series(0, 299999) n;
insert into checks select id, rule, org_id, id % 5 > 0 from documents, unnest(array['date', 'sum']) rule;
create index on shipments (org_id, id);
create index on documents (shipment_id);

do $$
declare
    name text;
begin
    foreach name in array array['shipments', 'documents', 'checks', 'notes'] loop
        execute format($each$
            alter table %1$I enable row level security;
            create policy own on %1$I using (org_id = (select (headwater.claims() ->> 'org')::int));
            grant select, insert on %1$I to authenticated
        $each$, name);
    end loop;
end $$;
analyze shipments, documents, checks;
