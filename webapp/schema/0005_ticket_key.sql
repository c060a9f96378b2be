-- The key that seals stream tickets. It is kept here so that every worker on every host has it,
-- also where tokens come from a provider and the app has no secret of its own.
create table headwater.ticket_key (key bytea primary key);
insert into headwater.ticket_key values (sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())));

call headwater.make_private('table', 'headwater.ticket_key');
