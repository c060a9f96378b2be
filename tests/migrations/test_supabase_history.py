"""What the Supabase CLI has applied is not applied again."""

import pytest

HISTORY = """
    create schema supabase_migrations;
    create table supabase_migrations.schema_migrations (version text primary key {columns});
    insert into supabase_migrations.schema_migrations values ('1'), ('20240101000000');
    create table notes ();
"""


@pytest.fixture(autouse=True)
def supabase_folder(project):
    project.write("20240101000000_notes.sql", "create table notes ();")
    project.write("20240202000000_tags.sql", "create table tags ();")


@pytest.mark.parametrize("columns", ["", ", statements text[], name text"])
def test_its_history_is_taken_over(project, sql, columns):
    sql.execute(HISTORY.format(columns=columns))
    assert project.states() == {1: "missing", 20240101000000: "applied", 20240202000000: "pending"}
    project.migrate()
    assert project.tables() == ["notes", "tags"]
    assert project.column("select min(version) from headwater.core_migrations") == [1]

    project.write("20240101000000_notes.sql", "create table notes (id int);")
    assert "has changed since it was applied" in project.refusal()


def test_a_history_that_arrives_in_a_dump_counts_too(project):
    project.write("0_dump.sql", HISTORY.format(columns=""))
    project.migrate()
    assert project.tables() == ["notes", "tags"]


def test_a_history_that_cannot_be_read_is_not_taken_for_empty(project, admin):
    admin.execute(HISTORY.format(columns=""))
    assert "permission denied for schema supabase_migrations" in project.refusal()
