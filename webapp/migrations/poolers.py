"""Refuses a connection on which the migration lock, which belongs to a session, means nothing."""

from contextlib import closing
from selectors import EVENT_READ, DefaultSelector
from typing import Any

from psycopg import Connection

from webapp.database.connect import connect, is_behind_pooler
from webapp.errors import SetupError
from webapp.settings import Settings

_BACKEND = b"select pg_catalog.pg_backend_pid()"
_PROBES = 20
_PATIENCE_SECONDS = 1


def require_own_session(conn: Connection[Any], settings: Settings) -> None:
    if not is_behind_pooler(conn):
        return
    if not settings.direct_database_url:
        cause = "DATABASE_URL goes through a connection pooler, which may not keep"
    elif _shares_sessions(conn, settings):
        cause = "DIRECT_DATABASE_URL goes through a pooler in transaction mode, which cannot keep"
    else:
        return
    raise SetupError(
        f"{cause} the migration lock:"
        " set DIRECT_DATABASE_URL to PostgreSQL itself, or to a pooler in session mode."
    )


def _shares_sessions(conn: Connection[Any], settings: Settings) -> bool:
    """Whether `conn` is ever moved to another backend, or a second client is given its own."""
    own = _backend(conn)
    with closing(connect(settings, "migrations probe", direct=True)) as other:
        for _ in range(_PROBES):
            if (others := _backend_if_prompt(other)) is None:
                return False  # A full pool in session mode keeps a newcomer waiting.
            if others == own or _backend(conn) != own:
                return True
    return False


def _backend(conn: Connection[Any]) -> int:
    ((pid,),) = conn.execute(_BACKEND)
    return int(pid)


def _backend_if_prompt(conn: Connection[Any]) -> int | None:
    """This goes below psycopg, which cannot give up on a query."""
    conn.pgconn.send_query(_BACKEND)
    with DefaultSelector() as selector:
        selector.register(conn.fileno(), EVENT_READ)
        if not selector.select(_PATIENCE_SECONDS):
            return None
    (result,) = iter(conn.pgconn.get_result, None)
    return int(result.get_value(0, 0) or 0) if result.ntuples else None
