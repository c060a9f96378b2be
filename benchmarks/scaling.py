"""Everything else that users call, at one size and at ten times that."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import feed
from benchmarks.audience import Audience
from benchmarks.stage import Stage, print_table
from tests.support import JWT_SECRET, clean_environment, token
from tests.support.streams import subscribe

AS_SERVICE = {"Authorization": f"Bearer {token('service_role')}"}


def seconds(work, times=1):
    taken = []
    for _ in range(times):
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return median(taken)


def fetch(server, path, **headers):
    response = server.get(f"/rest/v1/{path}", AS_SERVICE | headers)
    assert response.status == 200, response.text


def command(stage, *arguments, directory):
    env = clean_environment(DATABASE_URL=stage.url, JWT_SECRET=JWT_SECRET)
    subprocess.run(
        [sys.executable, "-m", "webapp", *arguments],
        cwd=directory,
        env=env,
        check=True,
        capture_output=True,
    )


def tables_and_migrations(stage, count):
    """Each migration makes a watched table of ten columns, with a foreign key to the last."""
    columns = ", ".join(f"c{n} text" for n in range(8))
    with tempfile.TemporaryDirectory() as project:
        (folder := Path(project, "migrations")).mkdir()
        for n in range(count):
            (folder / f"{20250101000000 + n}_t{n}.sql").write_text(
                f"create table t{n} (id int primary key, up int references t{max(n - 1, 0)},"
                f" {columns});"
                f"grant select on t{n} to service_role; select headwater.watch('t{n}');"
            )
        yield (
            "`headwater migrate`, applying them",
            seconds(lambda: command(stage, "migrate", directory=project)),
        )
        yield (
            "`headwater migrate`, with nothing to do",
            seconds(lambda: command(stage, "migrate", directory=project), 3),
        )
        yield "`headwater doctor`", seconds(lambda: command(stage, "doctor", directory=project))
        yield "`headwater token`", seconds(lambda: command(stage, "token", directory=project), 3)
        started = time.perf_counter()
        with stage.headwater(workers=1, MIGRATIONS_DIR=folder) as server:
            yield "Boot, until one worker is ready", time.perf_counter() - started
            yield (
                "The first request, which loads the catalog",
                seconds(lambda: fetch(server, "t1?select=*,t2(*)")),
            )
            yield "Later requests", seconds(lambda: fetch(server, "t1?select=*,t2(*)"), 200)


def rows(stage, count):
    stage.sql.execute(f"{feed.WATCHED} grant all on feed to service_role")
    with stage.headwater() as server:
        body = [{"team": n, "body": f"note {n}"} for n in range(count)]
        yield "Insert over REST, into a watched table", seconds(lambda: _post(server, body))
        yield "Response as JSON", seconds(lambda: fetch(server, "feed"), 9)
        yield "Response as CSV", seconds(lambda: fetch(server, "feed", Accept="text/csv"), 9)


def _post(server, body):
    assert server.post("/rest/v1/feed", AS_SERVICE, json=body).status == 201


def events(stage, count):
    stage.sql.execute(feed.WATCHED)
    with stage.headwater() as server, Audience() as audience:
        with subscribe(server, "feed") as stream:
            place = {"Last-Event-ID": stream.last_id}
        for _ in range(count // 100):
            stage.sql.execute("insert into feed (team) select generate_series(1, 100)")
            stage.sql.execute("select headwater.tick('{}')")
        path, headers = feed.as_user(0)
        yield (
            "Replay to one client",
            seconds(
                lambda: (
                    audience.join(server.port, [(path, headers | place)]),
                    audience.require(count),
                )
            ),
        )
    yield (
        "One UPDATE of them all, watched",
        seconds(lambda: stage.sql.execute("update feed set team = 1"), 3),
    )
    stage.sql.execute("select headwater.unwatch('feed')")
    yield "The same, unwatched", seconds(lambda: stage.sql.execute("update feed set team = 2"), 3)


def run(stage):
    table = []
    for measure, size, unit in (
        (tables_and_migrations, 100, "migrations and tables"),
        (rows, 1000, "rows"),
        (events, 10_000, "changes"),
    ):
        with _fresh(stage) as first, _fresh(stage) as second:
            small, large = dict(measure(first, size)), dict(measure(second, size * 10))
        for work in small:
            table.append(
                [
                    work,
                    f"{size:,} {unit}",
                    _ms(small[work]),
                    _ms(large[work]),
                    f"{large[work] / small[work]:.1f}x",
                ]
            )
    print_table(["Work", "Size", "ms", "At ten times the size", "Growth"], table)


@contextmanager
def _fresh(stage):
    made = Stage(stage.cluster)
    with made.sql:
        yield made


def _ms(taken):
    return f"{taken * 1000:,.{1 if taken < 0.01 else 0}f}"
