"""A migration that cannot get its lock steps aside, and says who has it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support import wait_until

WAITERS = "select pid from pg_locks where relation = 'notes'::regclass and not granted"


@pytest.fixture
def report(project):
    """Another program's open transaction, which has read `notes`."""
    project.write("1_notes.sql", "create table notes (id int)")
    project.migrate()
    with psycopg.connect(project.database_url, application_name="report") as conn:
        conn.execute("set transaction isolation level repeatable read")
        conn.execute("select 'private' from notes")
        yield conn


def test_reads_get_through_while_a_migration_waits_its_turn(project, sql, report, caplog):
    project.write("2_add.sql", "prepare plan as select 1;\nalter table notes add body text")
    blocker = f"2_add.sql:2 is blocked by process {report.info.backend_pid} (report, user "
    sql.execute("set statement_timeout = '5s'")
    with ThreadPoolExecutor() as threads, report:
        migrating = threads.submit(project.migrate, migrations_lock_timeout_ms=300)
        wait_until(lambda: project.column(WAITERS))
        assert project.column("select count(*) from notes") == [0]
        wait_until(lambda: blocker in caplog.text)
    migrating.result()
    assert project.column("select count(body) from notes") == [0]
    assert "private" not in caplog.text


def test_giving_up_names_the_blocker(project, report):
    project.write("2_add.sql", "alter table notes add body text")
    refusal = project.refusal(migrations_lock_timeout_ms=1500, migrations_retry_seconds=0)
    assert refusal.startswith("2_add.sql:1: canceling statement due to lock timeout.")
    assert f"blocked by process {report.info.backend_pid} (report, " in refusal
    assert project.versions() == [1]


def test_a_concurrent_build_outwaits_the_lock_timeout(project, report, caplog, monkeypatch):
    monkeypatch.setattr("webapp.migrations.monitor.REPORT_SECONDS", 0.5)
    caplog.set_level("INFO", "headwater.migrations")
    project.write(
        "2_index.sql",
        """
        -- headwater:no-transaction
        create index concurrently on notes (id);
        create table seen as select current_setting('lock_timeout');
        """,
    )
    blocker = f"waiting for process {report.info.backend_pid}"
    with ThreadPoolExecutor() as threads, report:
        migrating = threads.submit(project.migrate, migrations_lock_timeout_ms=100)
        wait_until(lambda: blocker in caplog.text)
    migrating.result()
    assert project.column("table seen") == ["100ms"]
