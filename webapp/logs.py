"""Log lines, and tracebacks with the database's values taken out."""

import json
import logging
import threading
import time
import traceback
from datetime import UTC, datetime

import psycopg
from flask.logging import default_handler

from webapp.database.failures import describe_safely
from webapp.errors import APIError
from webapp.settings import current_settings

_REPEAT_SECONDS = 10


class _ThisThread(threading.local):
    request_id: str | None = None


this_thread = _ThisThread()


def configure_logging(app_logger: str | None = None) -> None:
    """Send Headwater's and Flask's logs to stderr, unless the app has set up logging itself."""
    levels = {"headwater": logging.INFO, "psycopg": logging.WARNING}
    for name, level in (levels | ({app_logger: logging.INFO} if app_logger else {})).items():
        logger = logging.getLogger(name)
        if not logger.hasHandlers() or logger.handlers == [default_handler]:
            logger.handlers = [logging.StreamHandler()]
            logger.handlers[0].setFormatter(_Formatter())
            logger.setLevel(logger.level or level)
    logging.getLogger("psycopg.pool").addFilter(_no_repeats)
    for name in filter(None, ("gunicorn.error", app_logger)):
        logging.getLogger(name).addFilter(hide_values)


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
    """A record's `facts` become `name=value` pairs, or with LOG_FORMAT=json, keys."""

    def format(self, record: logging.LogRecord) -> str:
        facts = dict(getattr(record, "facts", {}))
        if this_thread.request_id:
            facts["request_id"] = this_thread.request_id
        trace = record.exc_text or (
            self.formatException(record.exc_info) if record.exc_info else ""
        )
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = record.getMessage()
        if current_settings().log_format == "json":
            line = {
                "time": when,
                "level": record.levelname,
                "pid": record.process,
                "message": message,
            }
            return json.dumps(line | facts | ({"traceback": trace} if trace else {}), default=str)
        pairs = "".join(
            f" {name}={json.dumps(value, default=str)}" for name, value in facts.items()
        )
        return (
            f"[{when}] [{record.process}] [{record.levelname}] {message}{pairs}\n{trace}".rstrip()
        )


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
