"""Writers overlap while workers die and freeze, PostgreSQL restarts, and clients hop."""

import http.client
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg

from tests.support import create_database, token, wait_until
from tests.support.streams import request_stream

SCHEMA = """
    create table items (id int primary key, owner text, version int not null default 0);
    alter table items enable row level security;
    create policy own on items using (owner = (select headwater.user_id()) or owner = 'all');
    grant select on items to authenticated;
    select headwater.watch('items')"""
USERS = ["ann", "ben", "cat"]
WRITES = [
    "insert into items values (%(id)s, %(owner)s)"
    " on conflict (id) do update set version = items.version + 1",
    "update items set owner = %(owner)s, version = version + 1 where id = %(id)s",
    "delete from items where id = %(id)s",
]
LAST_ROW = -1


def write(url, chance, stop):
    while not stop.is_set():
        with suppress(psycopg.OperationalError), psycopg.connect(url, autocommit=True) as conn:
            while not stop.is_set():
                with conn.transaction(force_rollback=chance.random() < 0.2):
                    for id in sorted(chance.sample(range(300), chance.randint(1, 4))):
                        conn.execute(
                            chance.choice(WRITES),
                            {"id": id, "owner": chance.choice([*USERS, "all"])},
                        )
                        time.sleep(chance.choices([0, 0.005, 0.7], [60, 39, 1])[0])
        time.sleep(0.05)


class Client:
    def __init__(self, user, servers, chance):
        self.user, self.servers, self.chance = user, servers, chance
        self.copy, self.ids, self.last_id = {}, set(), None

    def follow(self):
        deadline = time.monotonic() + 120
        while LAST_ROW not in self.copy:
            assert time.monotonic() < deadline
            server, options = (
                self.chance.choice(self.servers),
                {"last_id": self.last_id, "timeout": 1},
            )
            with (
                suppress(OSError, http.client.HTTPException),
                request_stream(server, "items", token=token(sub=self.user), **options) as stream,
            ):
                for _ in range(self.chance.randint(2, 150) if stream.status == 200 else 0):
                    if LAST_ROW in self.copy or not (event := stream.next(heartbeats=True)):
                        break
                    self.apply(event)

    def apply(self, event):
        assert event.name in ("ready", "heartbeat", "change"), event
        self.last_id = event.id or self.last_id
        if event.name == "change":
            assert event.id not in self.ids
            self.ids.add(event.id)
            # Each version follows the last exactly, so none was lost, repeated or out of order.
            if old := event["old"]:
                assert self.copy.pop(old["id"]) == old
            if new := event["new"]:
                assert self.copy.setdefault(new["id"], new) is new


def cause_faults(servers, cluster, chance):
    faults = ["kill", "freeze"] * 4 + ["restart", "crash"]
    chance.shuffle(faults)
    for fault in faults:
        time.sleep(0.7)
        worker = chance.choice(wait_until(chance.choice(servers).worker_pids, 30))
        if fault == "kill":
            os.kill(worker, signal.SIGKILL)
        elif fault == "freeze":
            os.kill(worker, signal.SIGSTOP)
            time.sleep(1.2)
            os.kill(worker, signal.SIGCONT)
        else:
            cluster.stop(immediate=fault == "crash")
            cluster.start()


def test_every_copy_ends_equal_to_its_own_select(serve, own_cluster):
    url = create_database(own_cluster)
    servers = [serve(workers=2, database_url=url, env={"LIVE_HEARTBEAT_MS": 300}) for _ in range(2)]
    with psycopg.connect(url) as conn:
        conn.execute(SCHEMA)
    clients = [Client(user, servers, random.Random(seed)) for seed, user in enumerate(USERS * 2)]
    stop = threading.Event()
    with ThreadPoolExecutor(20) as threads:
        following = [threads.submit(client.follow) for client in clients]
        wait_until(lambda: all(client.last_id for client in clients), 30)
        writing = [threads.submit(write, url, random.Random(seed), stop) for seed in range(5)]
        try:
            cause_faults(servers, own_cluster, random.Random(7))
        finally:
            stop.set()
        for each in writing:
            each.result()
        with psycopg.connect(url) as conn:
            conn.execute("insert into items values (%s, 'all')", [LAST_ROW])
        for each in following:
            each.result()

    with psycopg.connect(url) as conn:
        conn.execute("set role authenticated")
        for client in clients:
            conn.execute(
                "select set_config('request.jwt.claims', %s, true)", [f'{{"sub": "{client.user}"}}']
            )
            assert client.copy == dict(conn.execute("select id, to_json(items) from items"))
            assert len(client.ids) > 50
