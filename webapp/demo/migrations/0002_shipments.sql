-- Shipments have documents, which have nodes (extracted fields), which have checks.
--
-- Every row repeats its organisation, so that its policy needs no other table and can judge any
-- version of the row, a deleted one included. The foreign keys keep the copies true.

create table demo.shipments (
    id              bigint generated always as identity primary key,
    organisation_id bigint not null references demo.organisations on delete cascade,
    reference       text not null,
    cargo           text not null,
    origin          text not null,
    destination     text not null,
    container       text not null,
    packages        integer not null,
    gross_kg        numeric(10, 2) not null,
    unique (organisation_id, id)
);

create table demo.documents (
    id              bigint generated always as identity primary key,
    organisation_id bigint not null,
    shipment_id     bigint not null,
    name            text not null,
    status          text not null default 'pending'
                    check (status in ('pending', 'verified', 'rejected')),
    unique (organisation_id, id),
    foreign key (organisation_id, shipment_id) references demo.shipments (organisation_id, id)
        on delete cascade
);

create table demo.nodes (
    id              bigint generated always as identity primary key,
    organisation_id bigint not null,
    document_id     bigint not null,
    field           text not null,
    value           text not null,
    unique (organisation_id, id),
    foreign key (organisation_id, document_id) references demo.documents (organisation_id, id)
        on delete cascade
);

create table demo.checks (
    id              bigint generated always as identity primary key,
    organisation_id bigint not null,
    node_id         bigint not null,
    passed          boolean not null,
    detail          text not null,
    foreign key (organisation_id, node_id) references demo.nodes (organisation_id, id)
        on delete cascade
);

-- The queue. A row lock is the only claim on a job, so a killed worker's claim ends with it.
create table demo.jobs (
    document_id bigint primary key references demo.documents on delete cascade,
    uploader_id uuid not null references demo.users on delete cascade,
    failures    integer not null default 0,
    due_at      timestamptz not null default now()
);

create table demo.messages (
    id              bigint generated always as identity primary key,
    organisation_id bigint not null,
    shipment_id     bigint not null,
    author_id       uuid not null references demo.users on delete cascade,
    body            text not null,
    sent_at         timestamptz not null default now(),
    foreign key (organisation_id, shipment_id) references demo.shipments (organisation_id, id)
        on delete cascade
);

create index on demo.documents (shipment_id);
create index on demo.nodes (document_id);
create index on demo.checks (node_id);
create index on demo.messages (shipment_id, id);

create function demo.copy_organisation_from_shipment() returns trigger
language plpgsql as $$
begin
    select organisation_id into new.organisation_id from demo.shipments where id = new.shipment_id;
    if not found then
        raise foreign_key_violation using message = 'the shipment does not exist';
    end if;
    return new;
end
$$;

create trigger copy_organisation before insert or update of shipment_id on demo.documents
for each row execute function demo.copy_organisation_from_shipment();

create trigger copy_organisation before insert or update of shipment_id on demo.messages
for each row execute function demo.copy_organisation_from_shipment();

-- Nodes and checks change only along with their document, so its change is signal enough.
select headwater.watch('demo.documents');
select headwater.watch('demo.messages');
