"""Live updates beside a `pg_notify` trigger with Express or Nchan. The peers check no access."""

import re
import time
from statistics import median

from benchmarks import feed, peers
from benchmarks.audience import Audience
from benchmarks.stage import percentile, print_table


def contenders(stage):
    """For each: its table, its server, and how a client asks and knows that it is in."""
    return {
        "Headwater": (feed.WATCHED, stage.headwater, feed.as_user, b"event: ready"),
        "Express": (
            feed.NOTIFYING,
            lambda: peers.express(stage),
            feed.as_peers_user,
            b"event: ready",
        ),
        "Nchan": (feed.NOTIFYING, lambda: peers.nchan(stage), feed.as_peers_user, b": hi"),
    }


def with_audience(stage, name, streams, measure, rounds):
    table, start, ask, greeting = contenders(stage)[name]
    stage.sql.execute(table)
    with start() as server, Audience() as audience:
        audience.join(server.port, [ask(n) for n in range(streams)], until=greeting)
        return [measure(stage, audience) for _ in range(rounds)]


def commit_rate(stage, audience, seconds=4):
    with stage.pgbench(feed.INSERT, f"-T{seconds}", "-c32", "-j2") as writers:
        if audience:
            audience.count(seconds)
        report = writers.stdout.read()
    if audience:
        audience.require(stage.sql.execute("select count(*) from feed").fetchone()[0])
    return float(re.search(r"tps = ([\d.]+)", report)[1])


def delivery_rate(stage, audience, commits=2000):
    started, expected = time.monotonic(), audience.messages + commits * len(audience)
    with stage.pgbench(feed.INSERT, f"-t{commits // 4}", "-c4") as writers:
        audience.require(expected)
        elapsed = time.monotonic() - started
        writers.stdout.read()
    return commits * len(audience) / elapsed


def quiet_latencies(stage, audience):
    with feed.trickle(stage, [0] * 200):
        return audience.latencies_ms(200)


def run(stage):
    stage.sql.execute(feed.UNWATCHED)
    unwatched = median(commit_rate(stage, None) for _ in range(3))
    ours, theirs = (
        median(with_audience(stage, name, 1, commit_rate, 3)) for name in ("Headwater", "Express")
    )
    commits = [
        f"{ours:,.0f}",
        f"{theirs:,.0f}",
        "",
        f"{ours / theirs:.2f}x; {ours / unwatched:.0%} of an unwatched table's {unwatched:,.0f}",
    ]

    rates = [
        median(with_audience(stage, name, 1000, delivery_rate, 3)) for name in contenders(stage)
    ]
    deliveries = [*(f"{rate:,.0f}" for rate in rates), f"{rates[0] / max(rates[1:]):.2f}x"]

    times = [
        with_audience(stage, name, 1, quiet_latencies, 1)[0] for name in ("Headwater", "Express")
    ]
    latency = [f"{median(each):.1f} ({percentile(each, 0.95):.1f})" for each in times]
    print_table(
        ["", *contenders(stage), "Headwater against the best"],
        [
            ["Commits/s, 32 writers, one subscriber to all rows", *commits],
            ["Deliveries/s to 1,000 streams", *deliveries],
            [
                "Insert to client when quiet, median ms (p95)",
                *latency,
                "",
                f"{median(times[0]) - median(times[1]):+.1f} ms",
            ],
        ],
    )
