"""Holds the one pool of this process, and keeps a forked child away from its parent's."""

import atexit
import os
import threading

from webapp.database.pool import Pool
from webapp.settings import DEFAULT_THREADS, current_settings

_DEFAULT_MIN = 2

_pool: Pool | None = None
_lock = threading.Lock()
# A child keeps what it inherited alive and unused: its sockets are still the parent's.
_inherited: list[Pool] = []


def open_pool(default_max: int = DEFAULT_THREADS) -> Pool:
    """Open this process's pool unless it is open. It fills in the background."""
    global _pool
    with _lock:
        if _pool is None:
            settings = current_settings()
            least, most = settings.pg_pool_min, settings.pg_pool_max
            most = most or max(default_max, least or 0)
            if settings.app_service:
                most = dict(settings.pg_other_services)[settings.app_service]
            _pool = Pool(settings, min(_DEFAULT_MIN if least is None else least, most), most)
        return _pool


def current_pool() -> Pool:
    """This process's pool. Outside gunicorn it opens on first use."""
    return _pool or open_pool()


def is_in_block() -> bool:
    return _pool is not None and _pool.held is not None


def interrupt_pool() -> None:
    if _pool:
        _pool.interrupt()


def close_pool() -> None:
    global _pool
    with _lock:
        pool, _pool = _pool, None
    if pool:
        pool.close()


def _disown_pool() -> None:
    global _pool, _lock
    if _pool:
        _inherited.append(_pool)
    _pool, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_disown_pool)
atexit.register(close_pool)
