"""The state of the runner's connection: its lock, and the settings that each file starts with."""

import logging
import time
from typing import Any

from psycopg import Connection

log = logging.getLogger("headwater.migrations")

# Shared by every release, so that old and new copies exclude each other during a deploy.
LOCK_KEY = int.from_bytes(b"hw:migra")
_POLL_SECONDS = 0.1

# The first two lines are DISCARD ALL, except that it would also release the lock.
# With row_security off, a statement that a policy would filter fails instead.
_RESET = """
    close all; reset session authorization; reset role; reset all;
    deallocate all; unlisten *; discard temp; discard sequences;
    set row_security = off;
    set standard_conforming_strings = on;
    select pg_catalog.set_config(name, '0', false)
    from pg_catalog.pg_settings
    where name in ('statement_timeout', 'transaction_timeout',
                   'idle_in_transaction_session_timeout', 'idle_session_timeout')
"""


def wait_for_lock(conn: Connection[Any]) -> None:
    """Become the database's only runner, until the connection closes.

    This polls because a blocked statement holds a snapshot, and a concurrent index build in the
    lock's holder would wait for that snapshot: a deadlock.
    """
    if _try_lock(conn):
        return
    log.info("Waiting for another process to finish migrating")
    while not _try_lock(conn):
        time.sleep(_POLL_SECONDS)


def reset(conn: Connection[Any]) -> None:
    conn.execute(_RESET)


def _try_lock(conn: Connection[Any]) -> bool:
    attempt = conn.execute("select pg_catalog.pg_try_advisory_lock(%s)", [LOCK_KEY])
    return attempt.fetchone() == (True,)
