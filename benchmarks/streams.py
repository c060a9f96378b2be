"""What streams cost while idle, and how many checked messages a second they carry."""

import time

from benchmarks.audience import Audience
from benchmarks.stage import percentile, resident_kilobytes, stage
from tests.support import token
from tests.support.streams import stream_path

TABLE = """
    drop table if exists feed;
    create table feed (
        id bigint generated always as identity primary key,
        team int,
        body text default 'The quick brown fox jumps over the lazy dog.',
        at bigint default extract(epoch from clock_timestamp()) * 1000000
    );
    grant select on feed to authenticated;
    select headwater.watch('feed')"""
POLICY = """
    alter table feed enable row level security;
    create policy own on feed using (team = (select (headwater.claims() ->> 'team')::int))"""


def as_user(number, sub="feed", **claims):
    bearer = token(sub=f"user-{number}", **claims)
    return stream_path(sub), {"Authorization": f"Bearer {bearer}"}


def idle_memory(stage, streams=10_000):
    """Every stream has its own user and its own filter, under a policy, so none shares anything."""
    stage.sql.execute(f"{TABLE}; {POLICY}")
    with stage.headwater() as server, Audience() as audience:
        audience.join(server.port, [as_user(-n, team=0) for n in range(100)])
        before = resident_kilobytes(server.worker_pids())
        audience.join(
            server.port, [as_user(n, f"feed?team=eq.{n}", team=n) for n in range(streams)]
        )
        each = (resident_kilobytes(server.worker_pids()) - before) / streams
    print(f"{streams:,} idle streams: {each:.1f} KB each")


def checked_messages(stage, commits_a_second, users=500, seconds=10):
    """Each commit is one row, which the policy shows to one user in five."""
    stage.sql.execute(f"{TABLE}; {POLICY}")
    with stage.headwater() as server, Audience() as audience:
        audience.join(server.port, [as_user(n, team=n % 5) for n in range(users)])
        started = time.monotonic()
        script = "\\set team random(0, 4)\ninsert into feed (team) values (:team)"
        with stage.pgbench(script, seconds, f"-R{commits_a_second}", "-c4") as writers:
            audience.listen(seconds)
            writers.stdout.read()
        (rows,) = stage.sql.execute("select count(*) from feed").fetchone()
        audience.listen(30, expected=rows * users // 5)
        elapsed = time.monotonic() - started
    assert audience.messages == rows * users // 5
    p50, p95, p99 = (percentile(audience.latencies_ms, share) for share in (0.5, 0.95, 0.99))
    print(
        f"{users} users under a policy: {audience.messages / elapsed:,.0f} messages/s,"
        f" p50 {p50:.0f} ms, p95 {p95:.0f} ms, p99 {p99:.0f} ms"
    )


if __name__ == "__main__":
    with stage() as made:
        idle_memory(made)
        for rate in (450, 1050):
            checked_messages(made, rate)
