"""REST with a token and a policy, beside Express, FastAPI and Fastify."""

import json
import random
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.stage import print_table
from tests.support import token
from tests.support.server import request

NESTED = "id,ref,documents(id,name,checks(rule,passed))"
ORDERS = "order=id&documents.order=id&documents.checks.order=rule"
# For each: Headwater's path, the peers' path, and how many rows the body has.
WORK = {
    "read one row": ("shipments?id=eq.{}", "one/{}", 0),
    "read 100 rows": ("shipments?id=gte.{}&order=id&limit=100", "page/{}", 0),
    "read nested": (f"shipments?select={NESTED}&id=gte.{{}}&{ORDERS}&limit=10", "nested/{}", 0),
    "write one row": ("notes?select=org_id,body,rank", "notes", 1),
    "write 1,000 rows": ("notes", "notes/bulk", 1000),
}
TOKENS = [token(sub=f"user-{n}", org=n % 100) for n in range(1000)]


def requests(work, name, count):
    """Ids and users vary, and there are more URLs than Headwater remembers."""
    ours, theirs, rows = WORK[work]
    chance = random.Random(1)
    for _ in range(count):
        user = chance.randrange(len(TOKENS))
        path = f"/rest/v1/{ours}" if name == "Headwater" else f"/{theirs}"
        headers = {"Authorization": f"Bearer {TOKENS[user]}"}
        notes = [
            {"org_id": user % 100, "body": f"note {chance.random()}", "rank": n}
            for n in range(rows)
        ]
        if rows:
            headers["Content-Type"] = "application/json"
            headers["Prefer"] = "return=representation" if rows == 1 else "return=minimal"
        body = json.dumps(notes[0] if rows == 1 else notes) if rows else None
        yield (
            "POST" if rows else "GET",
            path.format(user % 100 * 1000 + chance.randrange(900)),
            headers,
            body,
        )


def require_equal_answers(stage, servers, work):
    outcomes = []
    for name, server in servers.items():
        stage.sql.execute("truncate notes")
        answers = [
            request(server.port, *each[:3], body=each[3]) for each in requests(work, name, 5)
        ]
        assert all(each.status < 300 and each.body != b"[]" for each in answers), (
            name,
            answers[0].body,
        )
        written = stage.sql.execute("select org_id, body, rank from notes order by id").fetchall()
        outcomes.append(([(each.status, each.body and each.json) for each in answers], written))
        assert outcomes[-1] == outcomes[0], (work, name, *(str(each)[:300] for each in outcomes))


def write_requests(file, work, name):
    for method, path, headers, body in requests(work, name, 50 if WORK[work][2] > 1 else 30_000):
        headers |= {"Host": "localhost"} | ({"Content-Length": len(body)} if body else {})
        lines = "".join(f"{key}: {value}\r\n" for key, value in headers.items())
        file.write(f"{method} {path} HTTP/1.1\r\n{lines}\r\n{body or ''}\0".encode())
    file.flush()


def load(port, file, seconds, connections=32):
    """Requests a second, and the median and 99th percentile in ms."""
    script = Path(__file__).with_name("requests.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=9", "-s", script]
    output = subprocess.check_output([*command, f"http://127.0.0.1:{port}", file.name], text=True)
    *figures, failed = map(float, output.splitlines()[-1].split())
    assert not failed, output
    return figures


def run(stage, rounds=3, seconds=3):
    stage.load_shipping()
    table = []
    with ExitStack() as stack:
        starters = {
            "Headwater": stage.headwater(),
            "Express": peers.express(stage),
            "FastAPI": peers.fastapi(stage),
            "Fastify": peers.fastify(stage),
        }
        servers = {name: stack.enter_context(starter) for name, starter in starters.items()}
        for work in WORK:
            require_equal_answers(stage, servers, work)
            files = {name: stack.enter_context(tempfile.NamedTemporaryFile()) for name in servers}
            runs = {name: [] for name in servers}
            for name, server in servers.items():
                write_requests(files[name], work, name)
                load(server.port, files[name], 3)  # To warm up.
            for _ in range(rounds):
                for name, server in servers.items():
                    if WORK[work][2]:
                        stage.sql.execute("truncate notes")
                    runs[name].append(load(server.port, files[name], seconds))
            medians = {
                name: [median(each) for each in zip(*found, strict=True)]
                for name, found in runs.items()
            }
            ours, express, fastapi, fastify = (each[0] for each in medians.values())
            cells = [f"{rate:,.0f} ({p50:.0f}, {p99:.0f})" for rate, p50, p99 in medians.values()]
            table.append(
                [work, *cells, f"{ours / max(express, fastapi):.2f}x", f"{ours / fastify:.2f}x"]
            )
    print_table(
        [
            "Requests/s (p50, p99 in ms)",
            *servers,
            "To the faster of Express and FastAPI",
            "To Fastify",
        ],
        table,
    )
