"""Deletes what has outlived LIVE_RETENTION_SECONDS from the log, in small steps."""

import logging
import random
import threading

import psycopg

from webapp.database.failures import describe_safely, is_outage
from webapp.realtime.session import borrowed_session

log = logging.getLogger("headwater.realtime")


def prune_until(stopped: threading.Event, retention_seconds: int) -> None:
    retention = b"%d seconds" % retention_seconds
    has_more = False
    while not stopped.wait(
        0.01 if has_more else random.uniform(0.5, 1) * min(retention_seconds, 30)
    ):
        has_more = False
        try:
            with borrowed_session() as session:
                has_more = session.value(b"select headwater.prune($1)", retention) == b"t"
        except psycopg.Error as error:
            if not is_outage(error):
                log.warning("the log could not be pruned: %s", describe_safely(error))
