"""`migrate new`, `status`, `baseline` and the dry run."""

import re
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.rows import dict_row

from webapp.cli import main
from webapp.migrations import status
from webapp.migrations.session import LOCK_KEY


@pytest.fixture
def run(project, configure):
    configure(MIGRATIONS_DIR=".")

    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(main, ["migrate", *arguments], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


def test_new_files_sort_in_the_order_they_were_made(project, run, configure):
    configure(MIGRATIONS_DIR="", DATABASE_URL="")
    first = run("new", "Zip", "../codes.sql").strip()
    second = run("new", "add-index", "--no-transaction").strip()
    assert re.fullmatch(r"migrations/\d{14}_zip_codes\.sql", first)
    assert first < second
    assert Path(second).read_text() == "-- headwater:no-transaction\n"
    assert "no letter or digit" in run("new", "?", exit_code=1)


def test_status_tells_every_state_apart(project, run):
    for version in (1, 2, 4):
        project.write(f"{version}_file.sql", f"select {version}")
    project.write("5_file.sql", "-- headwater:no-transaction\nselect 1; select 1 / 0")
    project.refusal()
    project.write("2_file.sql", "select 'edited'")
    project.write("3_file.sql", "select 3")
    (project.folder / "4_file.sql").unlink()
    project.write("6_file.sql", "select 6")
    states = ["applied", "edited", "out of order", "missing", "partial", "pending"]
    assert project.states() == dict(enumerate(states, 1))
    assert re.search(r"^app +applied +[-\d]+ [:\d]+ UTC +1_file$", run("status"), re.MULTILINE)
    assert "Not every file is applied" in run("status", "--check", exit_code=1)


def test_status_only_reads_and_can_borrow_a_connection(project, sql):
    project.write("1_first.sql", "select 1")
    project.migrate()
    sql.execute("select pg_advisory_lock(%s)", [LOCK_KEY])
    with psycopg.connect(project.database_url, row_factory=dict_row) as conn:
        conn.read_only = True
        files = status(project.settings(database_url=None), conn)
        assert not conn.closed
    assert {(file.track, file.state) for file in files} == {("core", "applied"), ("app", "applied")}
    assert all(file.applied_at for file in files)


def test_a_dry_run_lists_and_checks_but_changes_nothing(project, run):
    project.write("1_table.sql", "create table t (a int)")
    project.write("2_index.sql", "create index concurrently on t (a)")
    assert run("--dry-run").splitlines()[-2:] == [
        "Would apply 1_table.sql",
        "Would apply 2_index.sql (no transaction)",
    ]
    project.write("3_bad.sql", "rollback")
    assert "3_bad.sql:1: " in run("--dry-run", exit_code=1)
    assert "does not take this option" in run("--dry-run", "baseline", "1", exit_code=2)
    assert project.column("select to_regnamespace('headwater')") == [None]


def test_after_a_baseline_only_later_files_run(project, sql, run):
    sql.execute("create table old ()")
    project.write("1_old.sql", "create table old ()")
    project.write("3_new.sql", "create table new ()")
    assert "has the version 2" in run("baseline", "2", exit_code=1)
    assert run("baseline", "1") == "Recorded 1_old.sql without running it\n"
    assert "recorded already" in run("baseline", "1")
    run()
    assert project.tables() == ["new", "old"]
    assert "pending" not in run("status", "--check")


def test_the_flag_lets_a_late_file_in(project, run):
    project.write("3_third.sql", "select 3")
    run()
    project.write("2_late.sql", "select 2")
    assert "--allow-out-of-order" in run(exit_code=1)
    run("--allow-out-of-order")
    assert project.versions() == [2, 3]
