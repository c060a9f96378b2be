"""Timings, kept in files that all of a server's workers share. Outside a server none is kept."""

import os
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any

from prometheus_client import Histogram, values

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15)
_HISTOGRAMS = {
    "request": ("Time until a response begins", ("route", "method", "status")),
    "query": ("Time that a statement takes", ()),
    "pool_wait": ("Time spent waiting for a connection", ()),
    "delivery_lag": ("Time from looking at the log to having sent what was there", ()),
}

_histograms: dict[str, Histogram] = {}
slow_statements: deque[dict[str, Any]] = deque(maxlen=20)


def start(directory: Path, slot: int) -> None:
    """A worker carries on the counts of the one that had its slot, so files do not pile up."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:  # Otherwise the app has set this up itself.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(directory)
        values.ValueClass = values.MultiProcessValue(lambda: slot)  # type: ignore[no-untyped-call]
    for name, (meaning, labels) in _HISTOGRAMS.items():
        _histograms[name] = Histogram(
            f"headwater_{name}_seconds", meaning, labels, registry=None, buckets=_BUCKETS
        )


def observe(name: str, seconds: float, *labels: str) -> None:
    if _histograms:
        _series(name, labels).observe(seconds)


@cache
def _series(name: str, labels: tuple[str, ...]) -> Histogram:
    return _histograms[name].labels(*labels) if labels else _histograms[name]
