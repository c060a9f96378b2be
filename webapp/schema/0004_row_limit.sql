-- Lets a statement refuse a list that is too long before it sends any of it, and undo its writes.
create function headwater.refuse_rows(counted bigint) returns json
language plpgsql stable parallel safe as $$
begin
    raise sqlstate 'HW001' using
        message = format('The result, or a list embedded in it, has more than %s rows', counted - 1),
        hint = 'Narrow the filter, ask for a page with limit and offset, or raise API_MAX_ROWS.';
end $$;

grant execute on function headwater.refuse_rows to public;
