"""Each file is applied once, whole or not at all, in a session that the last file left clean."""

import logging

import pytest


def test_files_are_applied_once_in_numeric_order(project):
    project.write("9_create.sql", "create table notes (body text)")
    project.write("10_fill.sql", "insert into notes values ('100% %s; é')")
    project.write("11_empty.sql", "-- nothing yet")
    project.migrate()
    project.migrate()
    assert project.versions() == [9, 10, 11]
    assert project.column("select body from notes") == ["100% %s; é"]


def test_a_failure_undoes_its_file_and_shows_the_line(project):
    project.write("1_good.sql", "create table kept ()")
    project.write("2_bad.sql", "create table undone ();\n\nselect 'éééééééééé',\nnope;")
    project.write("3_later.sql", "create table never ()")
    assert project.refusal() == '2_bad.sql:4: column "nope" does not exist.'
    assert project.tables() == ["kept"]
    assert project.versions() == [1]

    project.write("2_bad.sql", "create table mended ()")
    project.migrate()
    assert project.tables() == ["kept", "mended", "never"]


def test_a_deferred_failure_names_the_file_and_quotes_no_row(project):
    project.write(
        "1_deferred.sql",
        """
        create table users (email text unique deferrable initially deferred);
        insert into users values ('private'), ('private');
        """,
    )
    assert project.refusal() == (
        '1_deferred.sql: duplicate key value violates unique constraint "users_email_key".'
    )
    assert project.tables() == []


@pytest.mark.parametrize(
    ("begin", "commit"),
    [("BEGIN", "COMMIT"), ("start transaction", "end work"), ("begin", "commit /**/ and chain")],
)
def test_a_files_own_commit_never_applies_half_of_it(project, begin, commit):
    first_half = f"{begin}; create table first (); {commit};\n"
    project.write("1_halves.sql", first_half + "select 1 / 0;")
    assert project.refusal() == "1_halves.sql:2: division by zero."
    assert project.tables() == []

    project.write("1_halves.sql", first_half + "create table second ();")
    project.migrate()
    assert project.tables() == ["first", "second"]


def test_a_commit_that_the_lexer_cannot_see_is_refused_by_the_server(project):
    project.write(
        "1_old_escapes.sql",
        r"set standard_conforming_strings = off; create table t (); select '\''; commit; --'",
    )
    assert "multiple commands" in project.refusal()
    assert project.tables() == []


def test_a_files_begin_sets_the_isolation_level(project):
    project.write(
        "1_serializable.sql",
        """
        begin isolation level serializable;
        create table seen as select current_setting('transaction_isolation');
        commit;
        """,
    )
    project.migrate()
    assert project.column("table seen") == ["serializable"]


def test_savepoints_and_atomic_bodies_work(project):
    project.write(
        "1_nested.sql",
        """
        savepoint attempt; create table undone (); rollback to attempt;
        create function answer() returns int begin atomic select 1; select 42; end;
        """,
    )
    project.migrate()
    assert project.tables() == []
    assert project.column("select answer()") == [42]


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("rollback", "would end the migration's transaction"),
        ("ABORT WORK", "would end the migration's transaction"),
        ("prepare transaction 'later'", "would end the migration's transaction"),
        ("copy t (a) from stdin;\n1\n2", "with rows that end in a line"),
        ("copy t to stdout", "COPY must read FROM STDIN"),
        ("create index concurrently on t (a)", "-- headwater:no-transaction"),
        ("drop index concurrently i", "-- headwater:no-transaction"),
        ("\\connect other\nselect 1", "\\connect is a psql command"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_does(project, statement, reason):
    project.write("1_good.sql", "create table t (a int)")
    project.write("2_bad.sql", f"select 1;\n{statement};")
    refusal = project.refusal()
    assert refusal.startswith("2_bad.sql:2: ")
    assert reason in refusal
    assert project.tables() == []


def test_session_state_does_not_reach_the_record_or_the_next_file(project):
    project.write(
        "1_untidy.sql",
        """
        create temporary table scratch ();
        prepare plan as select 1;
        select set_config('search_path', '', false);
        set row_security = on;
        set statement_timeout = '1min';
        set role anon;
        """,
    )
    project.write(
        "2_next.sql",
        """
        create temporary table scratch ();
        prepare plan as select 1;
        create table seen as select unnest(array[
            current_setting('role'),
            current_setting('row_security'),
            current_setting('statement_timeout'),
            (select count(*) from pg_locks where pid = pg_backend_pid() and locktype = 'advisory')
                || ' lock'
        ]);
        """,
    )
    project.migrate()
    assert project.column("table public.seen") == ["none", "off", "0", "1 lock"]


def test_the_databases_statement_timeout_does_not_apply(project, sql):
    sql.execute(f"alter database {sql.info.dbname} set statement_timeout = '500ms'")
    project.write("1_slow.sql", "select pg_sleep(0.7)")
    project.migrate()
    assert project.versions() == [1]


@pytest.mark.parametrize("opening", ["", "reset all; "])
def test_a_backfill_that_a_policy_would_filter_fails(project, sql, opening):
    sql.execute("""
        create table notes as select false as done;
        alter table notes enable row level security, force row level security;
    """)
    project.write("1_backfill.sql", opening + "update notes set done = true")
    assert project.refusal().startswith("1_backfill.sql:1: query would be affected by row-level")


def test_a_lost_connection_names_the_file(project):
    project.write("1_cut.sql", "create table t ();\nselect pg_terminate_backend(pg_backend_pid())")
    assert project.refusal().startswith("1_cut.sql:2: ")
    assert project.tables() == []


def test_progress_and_notices_are_logged(project, caplog):
    project.write("1_talk.sql", "do $$ begin raise notice 'halfway'; end $$")
    with caplog.at_level(logging.INFO, "headwater.migrations"):
        project.migrate()
    assert caplog.messages[-3:] == [
        f"Applying {project.folder}/1_talk.sql",
        "halfway",
        "Migrations are up to date",
    ]


def test_a_long_file_says_where_it_is(project, caplog, monkeypatch):
    monkeypatch.setattr("webapp.migrations.monitor.REPORT_SECONDS", 0.1)
    project.write("1_slow.sql", "select 1;\nselect pg_sleep(1.5)")
    with caplog.at_level(logging.INFO, "headwater.migrations"):
        project.migrate()
    assert f"Still at {project.folder}/1_slow.sql:2 after " in caplog.text


def test_a_failure_in_a_do_block_shows_its_line(project):
    project.write("1_block.sql", "select 1;\ndo $$\nbegin\n  perform 1 / 0;\nend $$")
    assert project.refusal() == "1_block.sql:4: division by zero."


def test_another_tools_down_section_is_not_run(project):
    project.write("1_t.sql", "-- migrate:up\ncreate table t ();\n-- migrate:down\ndrop table t;")
    assert project.refusal().startswith("1_t.sql:4: another tool's down section")
