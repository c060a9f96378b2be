-- An organisation's accounts, in US dollars, and the transfers between them.

create table demo.accounts (
    id              bigint generated always as identity primary key,
    organisation_id bigint not null references demo.organisations on delete cascade,
    name            text not null,
    balance         numeric(14, 2) not null check (balance >= 0)
);

create table demo.transfers (
    id              bigint generated always as identity primary key,
    organisation_id bigint not null references demo.organisations on delete cascade,
    idempotency_key text not null,
    payer_id        bigint not null references demo.accounts,
    payee_id        bigint not null references demo.accounts check (payee_id <> payer_id),
    amount          numeric(14, 2) not null check (amount > 0),
    made_at         timestamptz not null default now(),
    unique (organisation_id, idempotency_key)
);

create index on demo.accounts (organisation_id);

select headwater.watch('demo.accounts');
select headwater.watch('demo.transfers');
