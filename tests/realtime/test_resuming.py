"""Cursors follow commits, and a place that cannot be replayed from gives `reset`."""

import shutil
import subprocess

import psycopg
import pytest

from tests.support import create_database, wait_until
from tests.support.streams import ids, request_stream, subscribe
from webapp.migrations import migrate
from webapp.settings import Settings

TABLE = """
    create table documents (id int primary key);
    grant select on documents to authenticated;
    select headwater.watch('documents')"""


def run(url, statement):
    with psycopg.connect(url, autocommit=True) as conn:
        cursor = conn.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def resets_then_flows(server, url, last_id):
    with request_stream(server, "documents", last_id=last_id) as stream:
        assert stream.expect("reset").data == {"sub": None, "reason": "cursor"}
        stream.expect("ready")
        new = run(url, "insert into documents select max(id) + 1000 from documents returning id")
        assert ids(stream, 1) == [new]


@pytest.mark.usefixtures("documents")
def test_a_long_transaction_delays_only_itself_and_is_not_skipped(server, sql, database_url):
    with psycopg.connect(database_url) as slow, subscribe(server, "documents") as stream:
        slow.execute("insert into documents values (1)")
        sql.execute("insert into documents values (2)")
        assert ids(stream, 1) == [2]
    with subscribe(server, "documents", last_id=stream.last_id) as resumed:
        assert ids(resumed, 1) == [1]


@pytest.mark.usefixtures("documents")
def test_any_event_can_be_resumed_from_even_with_other_subscriptions(watch, sql):
    subs = ["documents", "documents?select=id", "documents?id=gt.1"]
    watcher = watch(*subs)
    sql.execute("insert into documents values (1), (2)")
    sql.execute("delete from documents")
    events = watcher.events()
    assert len(events) == 10
    for number, event in enumerate(events):
        assert watch(*subs, last_id=event.id).events() == events[number + 1 :]
        rest = [each for each in events[number + 1 :] if each["sub"] != subs[0]]
        assert watch(*reversed(subs[1:]), last_id=event.id).events() == rest


@pytest.mark.usefixtures("documents")
def test_a_stray_notification_makes_no_event_and_equal_changes_do_not_collapse(watch, sql):
    sql.execute("insert into documents values (1)")
    watcher = watch("documents?select=id")
    sql.execute(
        "notify headwater, 'awake'; notify headwater, '{}';" + "update documents set id = 1;" * 3
    )
    assert watcher.seen() == [({"id": 1}, {"id": 1})] * 3


@pytest.mark.usefixtures("documents")
def test_the_log_prunes_itself(serve, sql, database_url):
    server = serve(env={"LIVE_RETENTION_SECONDS": 1, "LIVE_HEARTBEAT_MS": 100})
    with (
        subscribe(server, "documents?id=eq.0") as quiet,
        subscribe(server, "documents") as busy,
        psycopg.connect(database_url) as slow,
    ):
        first = quiet.last_id
        slow.execute("insert into documents values (0)")
        sql.execute("insert into documents select generate_series(1, 6000)")
        assert len(ids(busy, 6000)) == 6000
        wait_until(lambda: run(database_url, "select count(*) from headwater.log") == 0)
        newest = run(database_url, "select to_hex(n) || '.' || to_hex(nonce) from headwater.ticks")
        wait_until(lambda: quiet.next(heartbeats=True).id == newest)
        server.kill()
        # Its row is older than the retention, but its batch is new.
        slow.commit()
    sql.execute("select headwater.tick('{}')")
    sql.execute("select headwater.prune('1 s')")
    server = serve()
    with subscribe(server, "documents?id=eq.0", last_id=quiet.last_id) as resumed:
        assert ids(resumed, 1) == [0]
    resets_then_flows(server, database_url, first)


@pytest.mark.usefixtures("documents")
@pytest.mark.parametrize(
    "last_id", ["nonsense", "ffffff.1", "1.1", "1.ffffffff", "1.1.7fffffffffffffff.1"]
)
def test_an_unknown_cursor_gives_reset(server, sql, database_url, last_id):
    sql.execute("insert into documents values (1)")
    resets_then_flows(server, database_url, last_id)


def test_a_dump_restored_into_a_new_cluster_gives_reset_and_no_old_event(
    serve, server, sql, cluster, own_cluster, database_url
):
    sql.execute(TABLE)
    with subscribe(server, "documents") as stream:
        for id in range(50):
            sql.execute("insert into documents values (%s)", [id])
        ids(stream, 50)
    dump = subprocess.check_output([cluster.program("pg_dump"), database_url])
    restored = create_database(own_cluster)
    psql = [own_cluster.program("psql"), "-qX", "-vON_ERROR_STOP=1", restored]
    subprocess.run(psql, input=dump, check=True, stdout=subprocess.DEVNULL)
    resets_then_flows(serve(database_url=restored), restored, stream.last_id)
    assert run(restored, "select count(*) from headwater.log") == 1


def test_a_restored_base_backup_that_reuses_tick_numbers_gives_reset(serve, own_cluster, tmp_path):
    url = create_database(own_cluster)
    migrate(Settings(database_url=url))
    run(url, TABLE + "; select headwater.tick(array['documents'::regclass::oid])")
    own_cluster.stop()
    subprocess.run(["cp", "-a", own_cluster.data, tmp_path / "backup"], check=True)
    own_cluster.start()
    server = serve(database_url=url)
    with subscribe(server, "documents") as connected:
        run(url, "insert into documents values (1)")
        assert ids(connected, 1) == [1]
        lost_place = connected.last_id
        own_cluster.stop()
        shutil.rmtree(own_cluster.data)
        (tmp_path / "backup").rename(own_cluster.data)
        own_cluster.start()
        run(url, "insert into documents values (2); select headwater.tick('{}')")
        assert connected.expect("reset")["sub"] is None
        run(url, "insert into documents values (3)")
        assert ids(connected, 1) == [3]
    resets_then_flows(server, url, lost_place)


@pytest.mark.usefixtures("documents")
def test_a_batch_is_read_by_index_whatever_is_left_open(sql, database_url):
    with psycopg.connect(database_url) as old:
        old.execute("select pg_current_xact_id()")
        sql.execute("insert into documents select generate_series(1, 15000)")
        tick = sql.execute(
            "select * from headwater.tick(array['documents'::regclass::oid])"
        ).fetchone()
        sql.execute("insert into documents values (0)")
        with sql.transaction():
            touched = (
                "select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables"
                " where relname = 'log'"
            )
            (before,) = sql.execute(touched).fetchone()
            sql.execute("select headwater.tick('{}')")
            page = sql.execute(
                "select kind from headwater.read(%s, %s, null,"
                " array['documents'::regclass::oid], 9, 999)",
                tick,
            )
            assert page.fetchall() == [("I",), (".",)]
            assert sql.execute(touched).fetchone()[0] - before < 10
