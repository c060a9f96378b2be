"""How the realtime parts talk to PostgreSQL, on the listener's connection or a borrowed one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult

from webapp.database import process
from webapp.database.connection import COMMIT, ROLLBACK
from webapp.database.pipeline import Command, Pipeline, set_config
from webapp.query.scanner import quote

# Ticks and access checks rely on each statement seeing the newest commits, whatever the default.
# And a serializable read of the log could make a serializable writer fail.
BEGIN = Command(b"begin isolation level read committed")
_PATIENCE_SECONDS = 15


class Session:
    def __init__(
        self, conn: psycopg.Connection[object], wire: Pipeline, begin: Sequence[Command] = (BEGIN,)
    ) -> None:
        self.conn = conn
        self._wire = wire
        self._begin = begin

    def with_lock_timeout(self, ms: int) -> "Session":
        return Session(self.conn, self._wire, (BEGIN, set_config({"lock_timeout": str(ms)})))

    def transaction(self, *commands: Command, then: Sequence[Command] = ()) -> list[PGresult]:
        """Commit `commands`, and after them `then`, in one round trip. Returns both's results."""
        first = [*self._begin, *commands, COMMIT]
        second = [*self._begin, *then, COMMIT] if then else []
        try:
            results = self._wire.run(first + second, _PATIENCE_SECONDS)
        finally:
            self._roll_back()
        opening = len(self._begin)
        return results[opening : len(first) - 1] + results[len(first) + opening : -1]

    @contextmanager
    def open_transaction(self, *commands: Command) -> Iterator[None]:
        """Run `commands` in a transaction that stays open for the block, and is then undone."""
        try:
            self._wire.run([*self._begin, *commands], _PATIENCE_SECONDS)
            yield
        finally:
            self._roll_back()

    def value(self, sql: bytes, *params: bytes | None) -> bytes | None:
        return self.transaction(Command(sql, params))[0].get_value(0, 0)

    def _roll_back(self) -> None:
        status = self.conn.pgconn.transaction_status
        if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            self._wire.run([ROLLBACK], _PATIENCE_SECONDS)


@contextmanager
def borrowed_session() -> Iterator[Session]:
    pool = process.current_pool()
    if pool.held is not None:
        raise psycopg.ProgrammingError(
            "a stream cannot begin inside a transaction block: end the block first."
        )
    with pool.hold() as conn:
        yield Session(conn, conn.wire)


def array(items: Iterable[object]) -> bytes:
    return ("{" + ",".join(quote(str(item)) for item in items) + "}").encode()
