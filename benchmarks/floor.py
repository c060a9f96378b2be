"""Where a REST read's time goes: the same gunicorn, with less and less of the work done."""

import tempfile
from pathlib import Path
from statistics import median

from flask import Flask, Response, request

from benchmarks import rest
from benchmarks.stage import print_table
from webapp import db

flask_only, one_query = Flask("flask_only"), Flask("one_query")


def gunicorn_only(environ, start_response):
    start_response("200 OK", [("Content-Length", "2")])
    return [b"[]"]


@flask_only.get("/<path:path>")
def nothing(path):
    return Response(b"[]")


@one_query.get("/<path:path>")
def read(path):
    sql = b"select json_agg(shipments) from shipments where id = $1"
    id = request.query_string.partition(b"eq.")[2] or b"0"
    result = db.run_compiled(sql, [id], name="floor", read_only=True, is_inert=True)
    return Response(result.get_value(0, 0))


APPS = {
    "gunicorn alone": "benchmarks.floor:gunicorn_only",
    "An empty Flask route": "benchmarks.floor:flask_only",
    "Flask and one prepared statement, with no token or policy": "benchmarks.floor:one_query",
    "Headwater": None,
}


def processor_microseconds(pids):
    threads = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in threads) / 1000


def measure(stage, server, requests, seconds=3):
    backends = "select pid from pg_stat_activity where application_name like 'headwater %'"
    groups = server.worker_pids(), [pid for (pid,) in stage.sql.execute(backends)]
    before = list(map(processor_microseconds, groups))
    rate = rest.load(server.port, requests, seconds)[0]
    used = (processor_microseconds(pids) - was for pids, was in zip(groups, before, strict=True))
    return [rate, *(each / rate / seconds for each in used)]


def run(stage):
    stage.load_shipping()
    table = []
    with tempfile.NamedTemporaryFile() as requests:
        rest.write_requests(requests, "read one row", "Headwater")
        for name, app in APPS.items():
            with stage.headwater(app=app) as server:
                rest.load(server.port, requests, 3)
                runs = [measure(stage, server, requests) for _ in range(3)]
            table.append([name, *(f"{median(each):,.0f}" for each in zip(*runs, strict=True))])
    print_table(["Reading one row", "Requests/s", "Workers' CPU, µs", "PostgreSQL's, µs"], table)
