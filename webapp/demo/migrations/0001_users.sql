-- Organisations, their users, and what signing in needs.

create schema demo;

create table demo.organisations (
    id              bigint generated always as identity primary key,
    name            text not null,
    invitation_code text not null unique default replace(gen_random_uuid()::text, '-', '')
);

create table demo.users (
    id              uuid primary key default gen_random_uuid(),
    organisation_id bigint not null references demo.organisations on delete cascade,
    name            text not null,
    sample_key      text unique  -- Set on the sign-ins that work only in development.
);

-- Apart from users, so that no grant on that table, and no log of its changes, holds a hash.
create table demo.credentials (
    user_id       uuid primary key references demo.users on delete cascade,
    email         text not null unique,
    password_hash text not null
);

create table demo.sessions (
    secret_digest bytea primary key,
    user_id       uuid not null references demo.users on delete cascade,
    expires_at    timestamptz not null
);

-- In the database, so that the count holds across workers and hosts.
create table demo.attempts (
    subject    text primary key,
    count      integer not null default 1,
    expires_at timestamptz not null
);

create table demo.tasks (
    id      bigint generated always as identity primary key,
    user_id uuid not null references demo.users on delete cascade,
    title   text not null,
    is_done boolean not null default false
);

create index on demo.sessions (expires_at);
create index on demo.attempts (expires_at);
create index on demo.tasks (user_id);

select headwater.watch('demo.tasks');
