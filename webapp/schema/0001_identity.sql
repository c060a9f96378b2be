-- What policies use to ask who the caller is.

grant usage on schema headwater to public;

-- A setting that an earlier transaction on this connection made reads as '', not as null.
create function headwater.claims() returns jsonb
language sql stable parallel safe
return nullif(current_setting('request.jwt.claims', true), '')::jsonb;

create function headwater.user_id() returns text
language sql stable parallel safe
return headwater.claims() ->> 'sub';

grant execute on function headwater.claims, headwater.user_id to public;

-- ALTER DEFAULT PRIVILEGES may have granted new objects to anyone. This takes all of that back.
create procedure headwater.make_private(kind text, variadic names text[])
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    everyone text := (
        select concat_ws(', ', 'public', string_agg(quote_ident(rolname), ', '))
        from pg_roles
        where rolname <> current_user
          and oid in (select (aclexplode(defaclacl)).grantee from pg_default_acl)
    );
begin
    execute format('revoke all on %s %s from %s', kind, array_to_string(names, ', '), everyone);
end $$;

call headwater.make_private('routine', 'headwater.make_private');
