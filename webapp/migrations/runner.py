"""Applies what is pending, each file in one transaction with its record."""

import logging
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psycopg

from webapp.database.connect import connect, is_behind_pooler
from webapp.errors import SetupError
from webapp.migrations import session
from webapp.migrations.failures import describe, failure_in
from webapp.migrations.files import Migration, read_folder
from webapp.migrations.history import History
from webapp.migrations.lexer import Statement
from webapp.migrations.plan import pending
from webapp.migrations.script import statements_to_run
from webapp.migrations.tracks import Track, tracks
from webapp.settings import Settings

log = logging.getLogger("headwater.migrations")


@dataclass(frozen=True)
class _Step:
    migration: Migration
    statements: list[Statement]
    history: History


def migrate(settings: Settings) -> None:
    """Apply every pending migration, or raise `SetupError`. Any number may run at once."""
    folders = {track: read_folder(track.folder) for track in tracks(settings)}
    try:
        with connect(settings, "migrations", direct=True) as conn:
            if _plan(conn, folders):
                _require_own_session(conn, settings)
                session.reset(conn)
                session.wait_for_lock(conn)
                conn.add_notice_handler(lambda notice: log.info("%s", notice.message_primary))
                # Plan again: the lock's last holder may have done some or all of the work.
                for step in _plan(conn, folders):
                    _apply(conn, step)
    except psycopg.Error as error:
        raise SetupError(
            f"Cannot keep the migration history: {describe(error)} Check that the database is"
            " writable, and that this role owns the schema headwater or may create it."
        ) from None
    log.info("Migrations are up to date")


def _plan(conn: psycopg.Connection[Any], folders: dict[Track, list[Migration]]) -> list[_Step]:
    """Checks every track and file, so that a refusal comes before anything has run."""
    steps = []
    for track, migrations in folders.items():
        history = History(conn, track.history_table)
        for migration in pending(migrations, history.read()):
            steps.append(_Step(migration, statements_to_run(migration), history))
    return steps


def _require_own_session(conn: psycopg.Connection[Any], settings: Settings) -> None:
    # A pooler in session mode is safe but looks the same, so a direct URL is taken at its word.
    if not settings.direct_database_url and is_behind_pooler(conn):
        raise SetupError(
            "DATABASE_URL goes through a connection pooler, which may not keep the migration lock:"
            " set DIRECT_DATABASE_URL to PostgreSQL itself, or to a pooler in session mode."
        )


def _apply(conn: psycopg.Connection[Any], step: _Step) -> None:
    step.history.create_if_missing()
    log.info("Applying %s", step.migration.path)
    started = time.monotonic()
    try:
        with conn.transaction():
            for statement in step.statements:
                _execute(conn, step.migration, statement)
            # Deferred triggers must see the file's role and settings, and the record must not.
            conn.execute("set constraints all immediate")
            session.reset(conn)
            duration = timedelta(seconds=time.monotonic() - started)
            step.history.record_applied(step.migration, duration)
    except psycopg.Error as error:
        raise failure_in(step.migration, error) from None


def _execute(conn: psycopg.Connection[Any], migration: Migration, statement: Statement) -> None:
    try:
        # In a pipeline the server accepts one statement at a time, so a COMMIT cannot slip
        # through inside text that the lexer took for a single statement.
        with conn.pipeline():
            conn.execute(statement.text)
    except psycopg.Error as error:
        raise failure_in(migration, error, statement) from None
