"""The steps of a server's life that gunicorn.conf.py calls."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from webapp.database import process
from webapp.database.connect import connect
from webapp.errors import SetupError
from webapp.logs import configure_logging
from webapp.migrations import migrate
from webapp.realtime import service
from webapp.settings import Settings, current_settings

log = logging.getLogger("headwater")

# Of gunicorn's graceful timeout, what is kept for cancelled requests to end and the pool to close.
_CLOSING_SECONDS = 3


@contextmanager
def _exit_on_setup_error() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        sys.exit(f"Error: {error}")


def settings() -> Settings:
    with _exit_on_setup_error():
        return current_settings()


def check_and_migrate() -> None:
    """In the master, before any worker: exit with one line if the database is not fit to serve."""
    configure_logging()
    with _exit_on_setup_error():
        with connect(current_settings(), "check") as conn:
            if conn.execute("select pg_is_in_recovery()").fetchone() == (True,):
                raise SetupError("DATABASE_URL leads to a read-only standby: use the primary.")
        migrate(current_settings())


def start_streams(threads: int) -> None:
    service.start(threads)


def stop_streams() -> None:
    service.stop()


def wind_down_when(is_stopping: Callable[[], bool], graceful_seconds: float) -> None:
    """gunicorn has no hook for the moment a worker is told to stop, so a thread watches for it."""

    def watch() -> None:
        while not is_stopping():
            time.sleep(0.1)
        if live := service.running():
            live.hub.end_all()
        time.sleep(max(graceful_seconds - _CLOSING_SECONDS, graceful_seconds / 2))
        # Killing the worker would leave their statements running in the server.
        log.warning("cancelling the statements of requests that have outlasted the shutdown")
        process.interrupt_pool()

    threading.Thread(target=watch, name="wind-down", daemon=True).start()
