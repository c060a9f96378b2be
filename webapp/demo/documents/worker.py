"""A thread in each process that works through the queue, on a connection from that one's pool."""

import logging
import threading

from webapp.demo.documents import service

log = logging.getLogger("headwater.demo")
# An upload wakes its own process at once. This finds retries, and jobs that another has dropped.
_POLL_SECONDS = 2

_starting = threading.Lock()
_has_work = threading.Event()
_thread: threading.Thread | None = None


def ensure_running() -> None:
    global _thread
    with _starting:
        if not (_thread and _thread.is_alive()):
            # A daemon: a job that the exit cuts short is rolled back, and taken again.
            _thread = threading.Thread(target=_work, name="demo-checks", daemon=True)
            _thread.start()


def wake() -> None:
    _has_work.set()


def _work() -> None:
    while True:
        _has_work.wait(_POLL_SECONDS)
        _has_work.clear()
        try:
            while service.check_next():
                pass
        except Exception as error:
            log.warning("checks will be tried again after %s", type(error).__name__)
