"""Files that commit as they go: they resume where they failed, and leave no invalid index."""

import time

import psycopg
import pytest

from webapp.migrations.files import read_folder
from webapp.migrations.script import read_script

MARKER = "-- headwater:no-transaction\n"
INDEXES = """
    select indexrelid::regclass || case when indisvalid then '' else ' (invalid)' end
    from pg_index where indrelid = 'notes'::regclass order by 1
"""


@pytest.fixture(autouse=True)
def notes_with_duplicates(sql):
    sql.execute("create table notes as select 1 as id, n from generate_series(1, 2) as n")


def test_builds_and_drops_run_beside_text_that_is_hard_to_split(project):
    project.write(
        "1_indexes.sql",
        f"""{MARKER}
        create index concurrently by_id on notes (id); /* a; /* nested; */ comment; */
        create function one() returns int begin atomic select 0; select 1; end;
        create index concurrently by_n on notes (n) where n::text <> $x$;$x$;
        drop index concurrently by_id;
        reindex (verbose) table concurrently notes;
        vacuum notes;
        do $$ begin update notes set id = one() + 1; commit; end $$;
        """,
    )
    project.migrate()
    assert project.column(INDEXES) == ["by_n"]
    assert project.column("select id from notes") == [2, 2]
    assert project.states() == {1: "applied"}


def test_a_file_of_nothing_but_concurrent_statements_needs_no_marker(project):
    project.write("1_index.sql", "CREATE INDEX CONCURRENTLY by_id ON notes (id);")
    project.migrate()
    assert project.column(INDEXES) == ["by_id"]


def test_a_file_that_needs_the_marker_is_told_so(project):
    project.write("1_vacuum.sql", "vacuum notes")
    assert MARKER.strip() in project.refusal()


def test_a_failed_file_resumes_with_its_settings_and_may_be_corrected(project):
    done = f"{MARKER}set role anon; set timezone = 'Asia/Tokyo'; reset role;\ndelete from notes;\n"
    done += "insert into notes values (7);\n"
    project.write("1_steps.sql", done + "selec 1;")
    assert project.refusal() == (
        '1_steps.sql:5: syntax error at or near "selec".'
        " The file is applied up to statement 5: the next run goes on from there."
    )
    assert project.states() == {1: "partial"}

    project.write("1_steps.sql", done.replace("7", "8"))
    assert project.refusal().startswith("1_steps.sql has changed up to statement 5")

    project.sql.execute("update notes set n = 0")
    project.write("1_steps.sql", done + "create table seen as select current_setting('timezone')")
    project.migrate()
    assert project.column("select n from notes") == [0]
    assert project.column("table seen") == ["Asia/Tokyo"]
    assert project.states() == {1: "applied"}


def test_a_files_role_outlasts_the_progress_record(project):
    check = "do $$ begin assert current_user = 'anon'; end $$"
    project.write("1_role.sql", f"{MARKER}set role anon; select 1; {check}")
    project.migrate()
    assert project.states() == {1: "applied"}


def test_its_own_transactions_are_whole_or_undone(project):
    first = f"{MARKER}begin; create table kept (); commit;\n"
    project.write("1_blocks.sql", first + "begin; create table undone (); select 1 / 0; commit;")
    assert project.refusal().startswith("1_blocks.sql:3: division by zero.")
    assert project.tables() == ["kept", "notes"]

    project.write("1_blocks.sql", first + "begin; create table undone ();")
    assert project.refusal() == "1_blocks.sql:3: this transaction never ends: add its COMMIT."


def test_a_failed_build_is_cleared_away_and_done_again(project, sql):
    project.write(
        "1_unique.sql",
        'create unique index concurrently if not exists "One ""id""" on public."notes"(id)',
    )
    assert project.refusal().startswith("1_unique.sql:1: could not create unique index")
    assert project.column(INDEXES) == []

    sql.execute("delete from notes where n = 2")
    project.migrate()
    assert project.column(INDEXES) == ['"One ""id"""']


def test_if_not_exists_does_not_pass_over_an_invalid_index(project, sql):
    with pytest.raises(psycopg.errors.UniqueViolation):
        sql.execute("create unique index concurrently one_id on notes (id)")
    sql.execute("delete from notes where n = 2")
    project.write("1_unique.sql", "create unique index if not exists ONE_ID on notes (id)")
    assert "1_unique.sql:1: a failed build has left the index one_id invalid" in project.refusal()

    project.write(
        "1_unique.sql", "create unique index concurrently if not exists one_id on notes (id)"
    )
    project.migrate()
    assert project.column(INDEXES) == ["one_id"]


def test_what_an_unnamed_build_left_keeps_the_file_unfinished(project, sql):
    project.write("1_unique.sql", "create unique index concurrently on notes (id)")
    assert "could not create unique index" in project.refusal()
    sql.execute("delete from notes where n = 2")
    assert "left the index notes_id_idx invalid" in project.refusal()
    assert project.states() == {1: "partial"}

    sql.execute("drop index notes_id_idx")
    project.migrate()
    assert project.column(INDEXES) == ["notes_id_idx1"]


def test_recording_progress_does_not_reread_what_came_before(project):
    project.write("1_long.sql", MARKER + f"select '{'x' * 5000}';" * 4000)
    script = read_script(*read_folder(project.folder))
    started = time.process_time()
    assert len({script.checksum_of_first(done) for done in range(4000)}) == 4000
    assert time.process_time() - started < 3  # Rereading would hash 40 GB.
