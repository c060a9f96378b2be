"""Log lines, and tracebacks with the database's values taken out."""

import json
import logging
import time
import traceback

import psycopg

from webapp.database.failures import describe_safely
from webapp.errors import APIError

_REPEAT_SECONDS = 10


def configure_logging() -> None:
    """Send Headwater's log to stderr, unless the app has set up logging itself."""
    for name, level in (("headwater", logging.INFO), ("psycopg", logging.WARNING)):
        logger = logging.getLogger(name)
        if not logger.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(
                _Formatter("[%(asctime)s] [%(process)d] [%(levelname)s] %(message)s")
            )
            logger.addHandler(handler)
            logger.setLevel(level)
    logging.getLogger("psycopg.pool").addFilter(_no_repeats)
    logging.getLogger("gunicorn.error").addFilter(hide_values)


def hide_values(record: logging.LogRecord) -> bool:
    """A logging filter that rewrites any traceback with a database error in it."""
    if str(record.msg).startswith("Error handling request") and isinstance(record.args, tuple):
        record.args = tuple(str(part).partition("?")[0] for part in record.args)  # gunicorn's.
    if record.exc_info and (error := record.exc_info[1]):
        chain = _chain(error)
        if any(isinstance(link, psycopg.Error) for link in chain):
            record.exc_text = "\n\nwhich led to:\n\n".join(map(_safe_traceback, reversed(chain)))
            record.exc_info = None
    return True


def _chain(error: BaseException | None) -> list[BaseException]:
    chain = []
    while error is not None and error not in chain:
        chain.append(error)
        if isinstance(error, BaseExceptionGroup):
            chain += [link for member in error.exceptions for link in _chain(member)]
        error = error.__cause__ or error.__context__
    return chain


def _safe_traceback(error: BaseException) -> str:
    if isinstance(error, psycopg.Error):
        message = describe_safely(error)
    elif isinstance(error, APIError):
        message = error.code
    else:
        message = "(left out, as it may repeat the database's message)"
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}{type(error).__name__}: {message}"


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        facts = getattr(record, "facts", {})
        pairs = (f" {name}={json.dumps(value)}" for name, value in facts.items())
        return super().formatMessage(record) + "".join(pairs)


class _NoRepeats(logging.Filter):
    """During an outage the pool fails to connect several times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last_said: dict[object, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        now = time.monotonic()
        if now - self._last_said.get(record.msg, -_REPEAT_SECONDS) < _REPEAT_SECONDS:
            return False
        self._last_said[record.msg] = now
        return True


_no_repeats = _NoRepeats()
