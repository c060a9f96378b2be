"""Asks PostgreSQL's catalog what a role can reach."""

from collections.abc import Sequence

from webapp import db


def can_read_demo_as(role: str) -> bool:
    """Whether the role exists, has its grants, and has this connection's role as a member."""
    usable = db.query_one(
        """
        select rolname
        from pg_roles
        where rolname = %s
          and pg_has_role(oid, 'member')
          and has_schema_privilege(oid, 'demo', 'usage')
          and has_table_privilege(oid, 'demo.documents', 'select')
        """,
        [role],
    )
    return usable is not None


def first_table_granted_to(role: str, schemas: Sequence[str]) -> str | None:
    """A table or view in `schemas` that the role may use. Those of extensions do not count."""
    table = db.query_one(
        """
        select format('%%I.%%I', nspname, relname) as name
        from pg_class
        join pg_namespace on pg_namespace.oid = relnamespace
        where nspname = any(%(schemas)s)
          and relkind in ('r', 'p', 'v', 'm', 'f')
          and (has_any_column_privilege(%(role)s, pg_class.oid, 'select, insert, update')
               or has_table_privilege(%(role)s, pg_class.oid, 'delete'))
          and not exists (
              select from pg_depend
              where classid = 'pg_class'::regclass and objid = pg_class.oid and deptype = 'e'
          )
        order by name
        limit 1
        """,
        {"role": role, "schemas": list(schemas)},
    )
    return table["name"] if table else None
