"""Each worker writes down its state once a second, so that any of them can report on all."""

import fcntl
import json
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from operator import add
from pathlib import Path
from typing import Any

from webapp import metrics
from webapp.database import process
from webapp.realtime import service

_INTERVAL_SECONDS = 1
_STALE_SECONDS = 3
_LISTED_USERS = 2000

_directory: Path | None = None
_slot: Path | None = None
_reporting = threading.Lock()
_stopped = threading.Event()


@dataclass(frozen=True)
class WorkerState:
    pid: int
    at: float
    pool_max: int
    pool_total: int
    pool_idle: int
    pool_waiting: int
    listener: str
    streams: int
    slow_statements: list[dict[str, Any]]
    # How far it has read in the log, and when it sent its last pages. Places are (tick, seq).
    place: Sequence[int]
    recent_pages: list[tuple[Sequence[int], Sequence[int], float]]
    user_ids: list[str]
    has_more_users: bool


def own_state() -> WorkerState:
    pool, live = process.current_pool(), service.running()
    stats = pool.get_stats()
    position = live.bus.position if live else None
    user_ids = list(live.hub.user_ids()) if live else []
    return WorkerState(
        pid=os.getpid(),
        at=time.time(),
        pool_max=pool.max_size,
        pool_total=stats["pool_available"] + pool.in_use,
        pool_idle=stats["pool_available"],
        pool_waiting=stats["requests_waiting"],
        listener=live.bus.state if live else "not started",
        streams=len(live.hub) if live else 0,
        slow_statements=list(metrics.slow_statements.copy()),
        place=position[:2] if position else (0, 0),
        recent_pages=[(a[:2], b[:2], at) for a, b, at in live.bus.recent_pages.copy()]
        if live
        else [],
        user_ids=user_ids[:_LISTED_USERS],
        has_more_users=len(user_ids) > _LISTED_USERS,
    )


def all_states() -> list[WorkerState]:
    """This server's workers. Those of other instances report from their own."""
    states = {os.getpid(): own_state()}
    for file in _directory.glob("*.json") if _directory else ():
        with suppress(OSError):
            state = WorkerState(**json.loads(file.read_bytes()))
            if state.at > time.time() - _STALE_SECONDS:
                os.kill(state.pid, 0)
                states.setdefault(state.pid, state)
    return [states[pid] for pid in sorted(states)]


def all_tallies() -> metrics.Tallies:
    """From files alone, so that no count goes down when another worker answers the next scrape."""
    if _directory is None:
        return metrics.tallies.copy()
    totals = metrics.new_tallies()
    for file in _directory.glob("*.tallies"):
        _add_tallies(file, totals)
    return totals


def start_reporting(directory: Path) -> None:
    global _directory, _slot
    _directory, _slot = directory, directory / str(_claim_slot(directory))
    # A worker carries on the counts of the one that had its slot, so files do not pile up.
    metrics.tallies.clear()
    _add_tallies(_slot.with_suffix(".tallies"), metrics.tallies)
    _report()

    def keep_reporting() -> None:
        while not _stopped.wait(_INTERVAL_SECONDS):
            _report()

    threading.Thread(target=keep_reporting, name="report", daemon=True).start()


def stop_reporting() -> None:
    _report()
    _stopped.set()


def _report() -> None:
    # A full disk must not end the reports for good.
    with _reporting, suppress(OSError):
        if _slot and not _stopped.is_set():
            draft, tallies = _slot.with_suffix(".draft"), list(metrics.tallies.copy().items())
            for suffix, content in ((".json", vars(own_state())), (".tallies", tallies)):
                draft.write_text(json.dumps(content))
                draft.replace(_slot.with_suffix(suffix))


def _add_tallies(file: Path, totals: metrics.Tallies) -> None:
    with suppress(OSError):
        for key, tally in json.loads(file.read_bytes()):
            totals[tuple(key)] = list(map(add, totals[tuple(key)], tally))


def _claim_slot(directory: Path) -> int:
    """The lowest number that no living worker has. Its lock lasts as long as this process."""
    directory.mkdir(mode=0o700, exist_ok=True)  # A cleaner of /tmp may have taken it.
    for slot in count():
        lock = os.open(directory / f"{slot}.lock", os.O_CREAT | os.O_WRONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            return slot
    raise AssertionError("unreachable")
