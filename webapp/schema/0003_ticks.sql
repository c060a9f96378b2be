-- The reading side of live updates.
--
-- Log rows do not become visible in the order of their numbers, so readers follow ticks. A tick
-- is a stored snapshot, and its batch is the log rows that it sees and the tick before does not.

create table headwater.ticks (
    n bigint primary key,
    -- A restored backup numbers its ticks again from where the backup ended.
    nonce int not null default floor(random() * 2147483647),
    taken_at timestamptz not null default clock_timestamp(),
    snapshot pg_snapshot not null,
    -- Tables (0 for messages) whose rows in this batch give way to one `reset`.
    -- Null if the batch is too large to look through, which resets every stream.
    resets oid[]
);

-- A row's text can be read only under the table definition that it was written under.
create table headwater.shapes (
    relid oid primary key,
    fingerprint bigint not null,
    since_tick bigint not null
);

-- Transaction ids mean nothing in another cluster, so a restored dump must be recognised.
create table headwater.origin (
    cluster bigint,
    log_oid oid,
    primary key (cluster, log_oid)
);

-- Changes whenever the table's rows may read differently, or appear or vanish, with no trigger
-- firing. It uses a catalog row's xmin where a change and its undoing must not cancel out.
-- It takes no lock on the table, so a migration cannot hold it up.
create function headwater.fingerprint(relation oid) returns bigint
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return hashtextextended(concat_ws('|',
        (select row(relnamespace, relname, relowner, relacl, relrowsecurity, relforcerowsecurity,
                    relpersistence, relispartition)
         from pg_class where oid = relation),
        array(select row(attnum, xmin) from pg_attribute
              where attrelid = relation and attnum > 0 order by attnum),
        -- Renaming an enum's value changes every row that has it.
        array(select e.xmin from pg_attribute
              join pg_type t on t.oid = atttypid
              join pg_enum e on enumtypid in (t.oid, typelem, typbasetype)
              where attrelid = relation and atttypid >= 16384 order by attnum, e.oid),
        array(select row(oid, xmin) from pg_trigger
              where tgrelid = relation and tgname like 'headwater%' order by tgname),
        array(select row(oid, condeferrable) from pg_constraint
              where conrelid = relation and contype = 'p'),
        array(
            select row(p.oid, p.xmin, array(
                select case d.refclassid
                    when 'pg_proc'::regclass then
                        (select xmin::text from pg_proc where oid = d.refobjid)
                    when 'pg_class'::regclass then
                        (select concat(relnamespace, relname, attname) from pg_class c
                         left join pg_attribute on (attrelid, attnum) = (c.oid, d.refobjsubid)
                         where c.oid = d.refobjid)
                end
                from pg_depend d where (d.classid, d.objid) = ('pg_policy'::regclass, p.oid)
                order by d.refobjid, d.refobjsubid
            ))
            from pg_policy p where p.polrelid = relation and p.polcmd in ('r', '*') order by p.oid
        ),
        array(
            with recursive partitions as (
                select inhrelid, xmin from pg_inherits where inhparent = relation
                union all
                select i.inhrelid, i.xmin
                from partitions p join pg_inherits i on i.inhparent = p.inhrelid
            )
            select row(
                inhrelid, p.xmin, (select relfilenode from pg_class where oid = inhrelid),
                array(select xmin from pg_trigger
                      where tgrelid = inhrelid and tgname like 'headwater%' order by tgname)
            )
            from partitions p order by inhrelid
        )
    ), 0);
end $$;

-- What decides which of a table's rows and columns a role may select.
create function headwater.access(
    relation oid, role name,
    out shape bigint, out readable name[], out policies oid[], out signature bigint
) language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    shape := headwater.fingerprint(relation);
    select
        array(
            select attname from pg_attribute
            where attrelid = c.oid and attnum > 0 and not attisdropped
              and has_schema_privilege(r.oid, c.relnamespace, 'usage')
              and has_column_privilege(r.oid, c.oid, attnum, 'select')
            order by attnum
        ),
        -- Null where row-level security does not apply to the role.
        case when c.relrowsecurity and not (r.rolsuper or r.rolbypassrls)
              and (c.relforcerowsecurity or not pg_has_role(r.oid, c.relowner, 'usage'))
        then array(
            select oid from pg_policy
            where polrelid = c.oid and polcmd in ('r', '*') and polqual is not null and exists (
                select from unnest(polroles) grantee
                where case when grantee = 0 then true else pg_has_role(r.oid, grantee, 'usage') end
            )
            order by oid
        ) end
    into readable, policies
    from pg_class c, pg_roles r
    where c.oid = relation and r.rolname = role;
    signature := hashtextextended(row(readable, policies)::text, shape);
end $$;

-- The log rows that `earlier` does not see and `later` does. Scanning from `earlier`'s xmin
-- would read everything since the oldest open transaction began, and looking up a transaction
-- that is still open would read all that it has written so far.
create function headwater.batch(earlier pg_snapshot, later pg_snapshot)
returns setof headwater.log
language sql stable as $$
    select * from (
        select * from headwater.log
        where xid >= pg_snapshot_xmax(earlier) and xid < pg_snapshot_xmax(later)
        union all
        select * from headwater.log where xid = any(array(
            select was_open from pg_snapshot_xip(earlier) was_open
            where pg_visible_in_snapshot(was_open, later)
        ))
    ) unseen
    where pg_visible_in_snapshot(xid, later)
$$;

create function headwater.reshaped(relations oid[]) returns table (relid oid, fingerprint bigint)
language sql stable as $$
    select current.*
    from (select relid, headwater.fingerprint(relid) from unnest(relations) relid offset 0) current
    where fingerprint is distinct from
        (select fingerprint from headwater.shapes where shapes.relid = current.relid)
$$;

-- Start afresh if the log is new, or has come from another cluster or database.
create function headwater.adopt() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    here constant headwater.origin :=
        row((pg_control_system()).system_identifier, 'headwater.log'::regclass::oid);
begin
    perform pg_advisory_xact_lock(1213677617, 2);
    if array(select o from headwater.origin o) <> array[here]
        or not exists (select from headwater.ticks)
        or exists (select from headwater.log where xid >= pg_snapshot_xmax(pg_current_snapshot()))
    then
        delete from headwater.log;
        delete from headwater.ticks;
        delete from headwater.shapes;
        delete from headwater.origin;
        insert into headwater.origin select here.*;
        insert into headwater.ticks (n, snapshot, resets) values (1, pg_current_snapshot(), '{}');
    end if;
end $$;

-- Take a tick if anything has committed since the last, or one of the `inspected` tables has
-- changed shape. Returns the newest tick, which sees all that had committed before the call.
create function headwater.tick(inspected oid[], out n bigint, out nonce int)
language plpgsql
set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
set plan_cache_mode = force_generic_plan set jit = off
as $$
#variable_conflict use_column
declare
    most_per_table constant int := 20000;
    most_per_tick constant int := 1000000;
    latest headwater.ticks;
    seen bigint;
begin
    if not exists (select from headwater.origin where log_oid = 'headwater.log'::regclass) then
        perform headwater.adopt();
    end if;
    select * into strict latest from headwater.ticks order by n desc limit 1;
    if exists (select from headwater.batch(latest.snapshot, pg_current_snapshot()))
        or exists (select from headwater.reshaped(inspected))
    then
        seen := latest.n;
        perform pg_advisory_xact_lock(1213677617, 2);
        select * into latest from headwater.ticks order by n desc limit 1;
        -- The second tick since we looked began after we did, and so has done our work.
        if latest.n < seen + 2 or inspected <> '{}' then
            -- One statement, so that the counts, the fingerprints and the tick share a snapshot.
            with sources as (
                select relid, count(*) as size
                from (select relid from headwater.batch(latest.snapshot, pg_current_snapshot())
                      limit most_per_tick) committed
                group by relid
            ), reshaped as (
                insert into headwater.shapes
                select *, latest.n + 1 from headwater.reshaped(array(
                    select relid from sources where relid <> 0 union select unnest(inspected)
                ))
                on conflict (relid) do update
                set fingerprint = excluded.fingerprint, since_tick = excluded.since_tick
                returning relid
            )
            insert into headwater.ticks (n, snapshot, resets)
            select latest.n + 1, pg_current_snapshot(),
                case when (select coalesce(sum(size), 0) from sources) < most_per_tick then array(
                    select relid from reshaped
                    union select relid from sources where size > most_per_table
                ) end
            where exists (select from sources) or exists (select from reshaped);
            select * into latest from headwater.ticks order by n desc limit 1;
        end if;
    end if;
    n := latest.n;
    nonce := latest.nonce;
end $$;

-- One page of events from a place in a tick's batch; a null `from_seq` means after the batch.
-- The last row is the place reached: kind '.' at the newest tick, '+' if there is more. The only
-- row is '!' if the place is lost. Of the tables, only `relations` are read.
create function headwater.read(
    from_tick bigint, from_nonce int, from_seq bigint, relations oid[], max_rows int, max_bytes int
) returns table (
    tick bigint, nonce int, seq bigint, kind "char", relid oid, shape bigint,
    old text, new text, topic text, recipient text
) language plpgsql stable
set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off
set plan_cache_mode = force_generic_plan set jit = off
as $$
#variable_conflict use_column
declare
    earlier headwater.ticks;
    later headwater.ticks;
    row_count int := 0;
    byte_count bigint := 0;
    tick_count int := 0;
begin
    select * into earlier from headwater.ticks where n = from_tick - (from_seq is not null)::int;
    if not found or not exists (select from headwater.ticks where (n, nonce) = (from_tick, from_nonce))
    then
        kind := '!';
        return next;
        return;
    end if;
    kind := '.';
    loop
        select * into later from headwater.ticks where n = earlier.n + 1;
        exit when not found;
        if later.resets is null or tick_count >= 4 * max_rows then
            kind := case when tick_count = 0 then '!' else '+' end;
            exit;
        end if;
        tick := later.n;
        nonce := later.nonce;
        from_seq := case when later.n = from_tick then from_seq else 0 end;
        if from_seq = 0 and later.resets <> '{}' then
            return query
            select later.n, later.nonce, 0::bigint, 'R'::"char", relid, fingerprint,
                   null, null, null, null
            from unnest(later.resets) relid left join headwater.shapes using (relid)
            where relid = any(relations);
        end if;
        for seq, kind, relid, shape, old, new, topic, recipient in
            select seq, kind, relid, fingerprint, old, new, topic, recipient
            from (
                select * from headwater.batch(earlier.snapshot, later.snapshot)
                where seq >= from_seq
                  and (kind = 'A' or relid = any(relations) and relid <> all(later.resets))
                  and not exists (select from headwater.shapes s
                                  where s.relid = batch.relid and since_tick > later.n)
                order by seq limit max_rows - row_count
            ) page
            left join headwater.shapes using (relid)
            order by seq
        loop
            return next;
            row_count := row_count + 1;
            byte_count := byte_count + coalesce(octet_length(old), 0) + coalesce(octet_length(new), 0);
            if row_count >= max_rows or byte_count >= max_bytes then
                kind := '+';
                old := null;
                new := null;
                return next;
                return;
            end if;
        end loop;
        kind := '.';
        earlier := later;
        tick_count := tick_count + 1;
    end loop;
    return query select earlier.n, earlier.nonce, null::bigint, read.kind, null::oid, null::bigint,
                        null, null, null, null;
end $$;

-- Whether a user may resume from a place: it is still held, and their access has not changed since.
create function headwater.can_resume(at_tick bigint, at_nonce int, at_seq bigint, user_id text)
returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off
as $$
begin
    return exists (
        select from headwater.ticks later
        join headwater.ticks earlier on earlier.n = later.n - (at_seq is not null)::int
        where (later.n, later.nonce) = (at_tick, at_nonce) and not exists (
            select from headwater.log
            where kind = 'A' and recipient = user_id
              and not pg_visible_in_snapshot(xid, earlier.snapshot)
              and (seq > at_seq or not pg_visible_in_snapshot(xid, later.snapshot))
        )
    );
end $$;

-- Whether a user's access may have changed within the last `period`. In doubt, it has.
create function headwater.was_reset(user_id text, period interval) returns boolean
language sql stable set search_path = pg_catalog, pg_temp as $$
    select exists (
        select from headwater.log
        where kind = 'A' and recipient = user_id and pg_visible_in_snapshot(xid, (
            select snapshot from headwater.ticks where taken_at < now() - period
            order by n desc limit 1
        )) is not true
    )
$$;

-- One small step of pruning. Returns whether there is more to do.
create function headwater.prune(retention interval) returns boolean
language plpgsql set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    step constant int := 5000;
    oldest_kept headwater.ticks;
    ticks_deleted bigint;
    rows_deleted bigint;
begin
    if not pg_try_advisory_xact_lock(1213677617, 3) then
        return false;
    end if;
    -- The newest expired tick stays: a client that has heard nothing since still stands on it.
    select * into oldest_kept
    from (select * from headwater.ticks order by n limit step) oldest
    where taken_at < now() - retention
    order by n desc limit 1;
    if not found then
        return false;
    end if;
    delete from headwater.ticks where n < oldest_kept.n;
    get diagnostics ticks_deleted = row_count;
    -- By visibility, not by age: a long transaction's rows are old when its batch is new.
    delete from headwater.log where ctid = any(array(
        select ctid from headwater.log
        where xid < pg_snapshot_xmax(oldest_kept.snapshot)
          and pg_visible_in_snapshot(xid, oldest_kept.snapshot)
        limit step
    ));
    get diagnostics rows_deleted = row_count;
    return ticks_deleted = step - 1 or rows_deleted = step;
end $$;

call headwater.make_private('table', 'headwater.ticks', 'headwater.shapes', 'headwater.origin');
call headwater.make_private(
    'routine', 'headwater.batch', 'headwater.reshaped', 'headwater.adopt', 'headwater.tick',
    'headwater.read', 'headwater.can_resume', 'headwater.was_reset', 'headwater.prune'
);
-- These read only the catalog, and an access check calls them as the subscriber.
grant execute on function headwater.fingerprint, headwater.access to public;
