-- The writing side of live updates: the log, the triggers that fill it, and `watch`.

create table headwater.log (
    xid xid8 not null default pg_current_xact_id(),
    seq bigint generated always as identity,
    relid oid not null,  -- The watched table, or 0.
    -- Insert, Update, Delete, Truncate, Message, Reset of a table, or a user's Access changed.
    kind "char" not null,
    old text,
    new text,  -- For a message, its payload.
    topic text,
    recipient text
);
create index log_by_transaction on headwater.log (xid);
create index log_access_changes on headwater.log (recipient) where kind = 'A';
-- A table that a publication FOR ALL TABLES takes in refuses deletes unless it has an identity.
alter table headwater.log replica identity full;

-- Every writer must be able to execute these functions, and none may call them by name, which
-- would forge an event. So they stand in a schema that nobody is given USAGE on.
create schema headwater_capture;

-- Notifying commits queue on one lock, so ring only while a listener holds the "asleep" lock.
-- It gives false, for a WHEN condition to return: PERFORM would cost each row a query.
create function headwater_capture.ring() returns boolean
language sql
return case
    when pg_try_advisory_xact_lock_shared(1213677617, 1) then false
    else pg_notify('headwater', '') is null
end;

-- Runs as a trigger's WHEN condition, straight after the row changes. As the trigger's body it
-- would run after any trigger of the user's that changes the row again, and log the two reversed.
-- The two versions have separate types so that a missing one can be plain text: a null of the
-- table's own type would make PostgreSQL refuse to alter the table.
create function headwater_capture.row_version(
    watched regclass, change "char", old_row anyelement, new_row anycompatible, omitted text[]
) returns boolean
language plpgsql security definer
set search_path = pg_catalog, pg_temp
set extra_float_digits = 1 set datestyle = 'ISO' set intervalstyle = 'postgres'
as $$
declare
    largest constant int := 8 * 1024 * 1024;
    blanks jsonb;
    old_text text;
    new_text text;
begin
    begin
        if omitted <> '{}' then
            select jsonb_object_agg(attname, null) into strict blanks
            from pg_attribute
            where attrelid = watched and attname = any(omitted)
            having count(*) = cardinality(omitted);  -- A renamed column must not slip through.
            if change <> 'I' then old_row := jsonb_populate_record(old_row, blanks); end if;
            if change <> 'D' then new_row := jsonb_populate_record(new_row, blanks); end if;
        end if;
        if greatest(pg_column_size(old_row), pg_column_size(new_row)) > largest then
            raise program_limit_exceeded;
        end if;
        if change <> 'I' then old_text := textin(record_out(old_row)); end if;
        if change <> 'D' then new_text := textin(record_out(new_row)); end if;
        if greatest(octet_length(old_text), octet_length(new_text)) > largest then
            raise program_limit_exceeded;
        end if;
    exception when others then
        -- A row that cannot be logged costs its subscribers a fetch, never the writer an error.
        change := 'R';
        old_text := null;
        new_text := null;
    end;
    insert into headwater.log (relid, kind, old, new) values (watched, change, old_text, new_text);
    return headwater_capture.ring();
end $$;

-- Also a WHEN condition, to come before any row that a trigger of the user's then inserts.
create function headwater_capture.truncation(watched regclass) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into headwater.log (relid, kind) values (watched, 'T');
    return headwater_capture.ring();
end $$;

create function headwater_capture.never_called() returns trigger
language plpgsql as $$ begin return null; end $$;

-- The triggers are the only record of what is watched, so the two cannot disagree.
create view headwater.watched as
select tgrelid::regclass as relation,
       convert_from(rtrim(tgargs, '\x00'), getdatabaseencoding())::text[] as omitted
from pg_trigger
where tgfoid = 'headwater_capture.never_called'::regproc and tgname = 'headwater_truncate';

create function headwater.unwatch(relation regclass) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    name text;
begin
    for name in
        select tgname from pg_trigger
        where tgrelid = relation and tgparentid = 0
          and tgname ~ '^headwater_(insert|update|delete|truncate)$'
    loop
        execute format('drop trigger %I on %s', name, relation);
    end loop;
end $$;

-- Why a table cannot be streamed, or null if it can.
create function headwater.obstacle(relation regclass, omit text[]) returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select case
        when c.relkind not in ('r', 'p') or c.relpersistence <> 'p' then
            'it is not an ordinary logged table; for a view, watch the tables behind it'
        when c.relnamespace = 'headwater'::regnamespace then
            'it is one of Headwater''s own'
        when c.relispartition then
            format('it is a partition; watch %s', pg_partition_root(c.oid))
        when c.relkind = 'r' and exists (select from pg_inherits where inhparent = c.oid) then
            'other tables inherit from it, and their changes would be missed; watch those'
        when pk.oid is null then
            'it has no primary key, so a client cannot tell its rows apart; add one'
        when pk.condeferrable then
            'its primary key is deferrable, so two rows can share a key; make it not deferrable'
        else (
            select format('its column %I cannot be omitted: %s', name, reason)
            from unnest(omit) name
            left join pg_attribute a on a.attrelid = c.oid and a.attname = name and a.attnum > 0
            left join pg_type t on t.oid = a.atttypid,
            lateral (select case
                when a.attnum is null then 'there is none by that name; call headwater.watch again'
                when a.attnum = any(pk.conkey) then 'it is in the primary key'
                when t.typnotnull then 'its domain does not allow null'
                when exists (
                    select from pg_policy p
                    where p.polrelid = c.oid and p.polcmd in ('r', '*') and (
                        p.polqual::text ~ ':varattno 0 ' or exists (
                            select from pg_depend
                            where (classid, objid) = ('pg_policy'::regclass, p.oid)
                              and (refobjid, refobjsubid) = (c.oid, a.attnum)
                        )
                    )
                ) then 'a policy reads it, or the whole row'
            end as reason) why
            where reason is not null
            limit 1
        )
    end
    from pg_class c
    left join pg_constraint pk on pk.conrelid = c.oid and pk.contype = 'p'
    where c.oid = relation
$$;

create function headwater.watch(relation regclass, omit text[] default '{}') returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    omitted constant text[] := array(select distinct unnest(omit) order by 1);
    obstacle constant text := headwater.obstacle(relation, omitted);
    event record;
    capture text;
begin
    if obstacle is not null then
        raise invalid_parameter_value using
            message = format('cannot watch %s: %s', relation, obstacle);
    end if;
    perform headwater.unwatch(relation);
    for event in
        select * from (values
            ('insert', 'null::text, new'), ('update', 'old, new'), ('delete', 'old, null::text')
        ) as events (name, versions)
    loop
        capture := format(
            'headwater_capture.row_version(%L, %L, %s, %L)',
            relation, upper(left(event.name, 1)), event.versions, omitted
        );
        -- A row that moves between partitions is a delete and an insert. It is then also offered
        -- to the root as an update, from no table.
        if event.name = 'update' and pg_partition_root(relation) is not null then
            capture := format('case when old.tableoid <> 0 then %s end', capture);
        end if;
        execute format(
            'create trigger headwater_%1$s after %1$s on %2$s for each row when (%3$s)'
            ' execute function headwater_capture.never_called()', event.name, relation, capture
        );
    end loop;
    execute format(
        'create trigger headwater_truncate after truncate on %1$s'
        ' when (headwater_capture.truncation(%1$L))'
        ' execute function headwater_capture.never_called(%2$L)', relation, omitted
    );
    -- ALWAYS: also for logical replication and for loads that set session_replication_role.
    execute format(
        'alter table %s enable always trigger headwater_insert,'
        ' enable always trigger headwater_update, enable always trigger headwater_delete,'
        ' enable always trigger headwater_truncate', relation
    );
end $$;

create function headwater.publish(topic text, payload jsonb, recipient text default null)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    body constant text := coalesce(payload, 'null');
begin
    if coalesce(topic, '') = '' then
        raise invalid_parameter_value using message = 'a message needs a topic';
    elsif octet_length(body) > 1024 * 1024 then
        raise program_limit_exceeded using message = 'a message may hold at most 1 MB',
            hint = 'Publish an id, and let the client fetch the rest.';
    end if;
    insert into headwater.log (relid, kind, new, topic, recipient)
    values (0, 'M', body, topic, recipient);
    perform headwater_capture.ring();
end $$;

create function headwater.reset(recipient text) returns void
language plpgsql strict security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into headwater.log (relid, kind, recipient) values (0, 'A', recipient);
    perform headwater_capture.ring();
end $$;

call headwater.make_private('schema', 'headwater_capture');
call headwater.make_private('table', 'headwater.log', 'headwater.watched');
call headwater.make_private('sequence', 'headwater.log_seq_seq');
call headwater.make_private(
    'routine', 'headwater.watch', 'headwater.unwatch', 'headwater.obstacle', 'headwater.publish',
    'headwater.reset'
);
-- Whatever the default privileges. Adding a partition takes the right to the trigger's function.
grant execute on function
    headwater_capture.row_version, headwater_capture.truncation, headwater_capture.never_called
to public;
