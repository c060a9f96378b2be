"""/metrics and the log."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from tests.support import token, wait_until
from tests.support.streams import subscribe
from webapp import create_app

APP = "tests.support.example_app:app"
SECRET = "an operator's token of 32 letters"


def scrape(server):
    text = server.get("/metrics", {"Authorization": f"Bearer {SECRET}"}).text
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {
        (s.name.removeprefix("headwater_"), *sorted(s.labels.values())): s.value for s in samples
    }


def test_metrics_are_not_public(serve):
    assert serve().get("/metrics").status == 404
    server = serve(env={"OPERATOR_TOKEN": SECRET, "HEADWATER_DEV": "1"})
    assert server.get("/metrics").status == 200
    for credential in ("", "Bearer wrong", f"Bearer {token('service_role')}", "Basic !"):
        assert (
            server.get("/metrics", {"Host": "rebound.example", "Authorization": credential}).status
            == 401
        )


def test_development_mode_opens_nothing_to_other_machines(configure):
    configure(HEADWATER_DEV=1)
    client = create_app().test_client()
    for path in ("/metrics", "/console"):
        response = client.get(f"http://localhost{path}", environ_base={"REMOTE_ADDR": "192.0.2.1"})
        assert response.status_code == 404


def test_metrics_are_summed_over_workers_and_outlive_them(serve, sql, installed):
    sql.execute(
        "create table t (id int primary key); grant select on t"
        " to public; select headwater.watch('t')"
    )
    server = serve(
        workers=3, app=APP, env={"OPERATOR_TOKEN": SECRET, "PG_POOL_MIN": 2, "PG_POOL_MAX": 2}
    )
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: server.get("/whoami"), range(90)))
        streams = list(threads.map(lambda _: subscribe(server, "t"), range(10)))
    sql.execute("insert into t values (1)")
    assert all(stream.expect("change") for stream in streams)
    expected = {
        ("streams",): 10,
        ("pool_total",): 6,
        ("pool_idle",): 6,
        ("pool_waiting",): 0,
        ("listeners", "listening"): 3,
    }
    wait_until(lambda: expected.items() <= scrape(server).items())

    requests = ("request_seconds_count", "/whoami", "200", "GET")
    wait_until(lambda: scrape(server).get(requests) == 90)
    wait_until(lambda: ("delivery_lag_seconds_count",) in scrape(server))
    victim = server.worker_pids()[0]
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: len(set(server.worker_pids()) - {victim}) == 3)
    metrics = scrape(server)
    assert metrics[requests] == 90
    assert metrics["query_seconds_count",] >= 90 <= metrics["pool_wait_seconds_count",]
    assert metrics["delivery_lag_seconds_count",] > 0 < metrics["log_bytes",]


def test_log_lines_carry_the_requests_id(serve):
    server = serve(app=APP, env={"LOG_FORMAT": "json", "PG_SLOW_STATEMENT_MS": 50})
    assert (
        server.get("/sleep/0.1", {"X-Request-ID": "from-the-router"}).headers["X-Request-ID"]
        == "from-the-router"
    )
    failed = server.post("/notes", {"X-Request-ID": 'a" b'}, json={"body": ""}).headers[
        "X-Request-ID"
    ]
    lines = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
    by_request = {line.get("request_id"): line for line in lines}
    assert by_request["from-the-router"]["message"] == "slow statement"
    assert by_request["from-the-router"]["duration_ms"] >= 100
    assert "42P01" in by_request[failed]["traceback"]
    assert failed.isalnum()
