"""Streams in number: idle, filtered, checked by a policy, and resuming all at once."""

import random
import time
from statistics import median

from benchmarks import feed
from benchmarks.audience import Audience
from benchmarks.stage import percentile, print_table, resident_kilobytes
from tests.support.streams import subscribe


def own_filters(stage, streams):
    """Each stream has its own user and filter, under a policy. Gives KB a stream, and latencies."""
    stage.sql.execute(feed.UNDER_POLICY)
    with stage.headwater() as server, Audience() as audience:
        with Audience() as warm_up:
            warm_up.join(server.port, [feed.as_user(-n, team=0) for n in range(100)])
        before = resident_kilobytes(server.worker_pids())
        audience.join(
            server.port, [feed.as_user(n, f"feed?team=eq.{n}", team=n) for n in range(streams)]
        )
        each = (resident_kilobytes(server.worker_pids()) - before) / streams
        with feed.trickle(stage, random.Random(1).choices(range(streams), k=200)):
            return each, audience.latencies_ms(200)


def checked_messages(stage, users=500, commits=10_500, commits_a_second=1050):
    """Each commit is one row, which the policy shows to one user in five."""
    stage.sql.execute(feed.UNDER_POLICY)
    with stage.headwater() as server, Audience() as audience:
        audience.join(server.port, [feed.as_user(n, team=n % 5) for n in range(users)])
        started = time.monotonic()
        with stage.pgbench(
            feed.INSERT, f"-t{commits // 4}", f"-R{commits_a_second}", "-c4"
        ) as writers:
            times = audience.latencies_ms(commits * users // 5, one_in=10)
            rate = audience.messages / (time.monotonic() - started)
            writers.stdout.read()
    return f"{rate:,.0f} messages/s; {_spread(times)}"


def resume_together(stage, clients=5000, missed=100):
    """Each is a user under a policy, and may see one in five of the rows that it missed."""
    stage.sql.execute(feed.UNDER_POLICY)
    with stage.headwater() as server, Audience() as audience:
        with subscribe(server, "feed") as stream:
            place = {"Last-Event-ID": stream.last_id}
        for n in range(missed):
            stage.sql.execute("insert into feed (team) values (%s)", [n % 5])
            time.sleep(0.01)
        asking = [feed.as_user(n, team=n % 5) for n in range(clients)]
        started = time.monotonic()
        audience.join(
            server.port, [(path, headers | place) for path, headers in asking], at_once=clients
        )
        audience.require(clients * missed // 5)
        return f"all caught up in {time.monotonic() - started:.1f} s, and none failed"


def _spread(times):
    return f"median {median(times):.1f} ms, p95 {percentile(times, 0.95):.1f} ms"


def run(stage):
    (_, few), (kilobytes, many) = own_filters(stage, 10), own_filters(stage, 10_000)
    print_table(
        ["Work", "Result"],
        [
            [
                "10,000 idle streams, each with its own user and filter",
                f"{kilobytes:.1f} KB of worker memory each",
            ],
            [
                "Insert to client among those 10,000",
                f"{_spread(many)}: {median(many) / median(few):.2f}x the median among 10",
            ],
            [
                "500 users under a policy, each receiving one change in five",
                checked_messages(stage),
            ],
            [
                "5,000 users resuming at once, each having missed 20 of 100 changes",
                resume_together(stage),
            ],
        ],
    )
