"""The tables that record what a database has applied, one for each track."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from psycopg import Connection
from psycopg.rows import class_row
from psycopg.sql import SQL, Composable, Identifier

from webapp.migrations.files import Migration

_SCHEMA = "headwater"

# A stored format: every release must be able to read what any other release wrote.
_CREATE_TABLE = SQL("""
    create table {} (
        version         bigint primary key,
        name            text not null,
        checksum        text not null,
        state           text not null check (state in ('applied', 'baselined', 'partial')),
        statements_done integer check ((statements_done is not null) = (state = 'partial')),
        applied_at      timestamptz not null default pg_catalog.clock_timestamp(),
        applied_by      text not null default session_user,
        duration        interval
    )
""")

# PUBLIC is grantee 0, which has no row in pg_roles.
_GRANTEES = SQL("""
    select distinct role.rolname
    from ({}) as object (acl, owner)
    cross join pg_catalog.aclexplode(object.acl) as privilege
    left join pg_catalog.pg_roles as role on role.oid = privilege.grantee
    where privilege.grantee <> object.owner
""")
_ACCESS_LISTS = {
    "schema": SQL(
        "select nspacl, nspowner from pg_catalog.pg_namespace where oid = %s::regnamespace"
    ),
    "table": SQL("select relacl, relowner from pg_catalog.pg_class where oid = %s::regclass"),
}


@dataclass(frozen=True)
class Record:
    version: int
    name: str
    checksum: str
    state: Literal["applied", "baselined", "partial"]


class History:
    def __init__(self, conn: Connection[Any], table: str) -> None:
        self._conn = conn
        self._table = Identifier(_SCHEMA, table)

    def read(self) -> list[Record]:
        """Oldest first. Creates nothing: a missing table is an empty history."""
        if not self._exists():
            return []
        query = SQL("select version, name, checksum, state from {} order by version")
        with self._conn.cursor(row_factory=class_row(Record)) as cursor:
            return cursor.execute(query.format(self._table)).fetchall()

    def create_if_missing(self) -> None:
        with self._conn.transaction():
            # IF NOT EXISTS would demand the right to create schemas even where this one exists.
            if not self._holds("select pg_catalog.to_regnamespace(%s) is not null", _SCHEMA):
                self._conn.execute(SQL("create schema {}").format(Identifier(_SCHEMA)))
                self._revoke_default_privileges("schema", Identifier(_SCHEMA))
            if not self._exists():
                self._conn.execute(_CREATE_TABLE.format(self._table))
                self._revoke_default_privileges("table", self._table)

    def record_applied(self, migration: Migration, duration: timedelta) -> None:
        self._conn.execute(
            SQL(
                "insert into {} (version, name, checksum, state, duration)"
                " values (%s, %s, %s, 'applied', %s)"
            ).format(self._table),
            [migration.version, migration.name, migration.checksum, duration],
        )

    def _exists(self) -> bool:
        return self._holds("select pg_catalog.to_regclass(%s) is not null", self._table.as_string())

    def _holds(self, condition: str, name: str) -> bool:
        return self._conn.execute(condition, [name]).fetchone() == (True,)

    def _revoke_default_privileges(
        self, kind: Literal["schema", "table"], name: Identifier
    ) -> None:
        """Take back whatever ALTER DEFAULT PRIVILEGES gave away on a new object."""
        grantees = self._conn.execute(_GRANTEES.format(_ACCESS_LISTS[kind]), [name.as_string()])
        for (role,) in grantees.fetchall():
            grantee: Composable = Identifier(role) if role else SQL("public")
            self._conn.execute(SQL("revoke all on {} {} from {}").format(SQL(kind), name, grantee))
