"""What is stored about applied files, who can touch it, and which folders it makes us refuse."""

import pytest

from tests.support import OWNER


def test_the_stored_record_never_changes_shape(project, sql):
    project.write("20250131093000_first.sql", "select 1;\n")
    project.migrate()
    record = sql.execute("""
        select version, name, checksum, state, statements_done, applied_by
        from headwater.migrations
    """).fetchone()
    assert record == (
        20250131093000,
        "first",
        "sha256:4a45092ccf992ea92250053a80b931b787924ba61648f420555511b84f10ab6c",
        "applied",
        None,
        OWNER,
    )


def test_a_windows_checkout_is_the_same_file(project):
    project.write("1_notes.sql", "\ufeffcreate table notes as\r\nselect 'a\r\nb';\r\n")
    project.migrate()
    project.write("1_notes.sql", "create table notes as\nselect 'a\nb';\n")
    project.migrate()
    assert project.column("table notes") == ["a\nb"]


def test_an_edited_file_is_refused(project):
    project.write("1_first.sql", "select 1")
    project.migrate()
    project.write("1_first.sql", "select 2")
    assert project.refusal().startswith("1_first.sql has changed since it was applied")


def test_a_late_older_file_needs_an_opt_in(project):
    project.write("1_first.sql", "select 1")
    project.write("3_third.sql", "select 3")
    project.migrate()
    project.write("2_late.sql", "select 2")
    assert project.refusal().startswith("2_late.sql is older than version 3 (third)")
    project.migrate(migrations_allow_out_of_order=True)
    assert project.versions() == [1, 2, 3]


def test_a_renumbered_file_is_not_applied_again(project):
    project.write("1_first.sql", "select 1")
    project.migrate()
    (project.folder / "1_first.sql").rename(project.folder / "2_first.sql")
    assert project.refusal().startswith("2_first.sql was already applied as version 1 (first)")


def test_older_code_boots_on_a_newer_database(project):
    project.write("1_old.sql", "select 1")
    project.write("2_new.sql", "select 2")
    project.migrate()
    (project.folder / "2_new.sql").unlink()
    project.migrate()
    assert project.versions() == [1, 2]


def test_two_files_with_one_version_are_refused(project):
    project.write("01_one.sql", "select 1")
    project.write("1_other.sql", "select 1")
    assert project.refusal().startswith("01_one.sql and 1_other.sql have the same version")


@pytest.mark.parametrize("name", ["orders.sql", "1.sql", "1-orders.sql", "V1__a.sql", "1_a.SQL"])
def test_a_misnamed_file_is_refused(project, name):
    project.write(name, "select 1")
    assert project.refusal().startswith(f"{name} is not named <timestamp>_<name>.sql")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_a_file_that_is_not_utf8_is_refused(project, encoding):
    (project.folder / "1_text.sql").write_bytes("select 'é'".encode(encoding))
    assert project.refusal().startswith("1_text.sql is not UTF-8")


def test_a_nul_cannot_cut_a_statement_short(project):
    project.write("1_cut.sql", "delete from notes \0 where done")
    assert project.refusal().startswith("1_cut.sql contains a NUL")


def test_hidden_and_other_files_are_ignored(project):
    for name in ("1_real.sql", "._1_real.sql", "1_real.sql~", "README.md"):
        project.write(name, "select 1")
    project.migrate()
    assert project.versions() == [1]


def test_only_the_default_folder_may_be_missing(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.migrate(migrations_dir="migrations")
    assert project.refusal(migrations_dir="typo").startswith("MIGRATIONS_DIR=typo is not a folder")


def test_each_track_has_its_own_history(project):
    project.write("1_mine.sql", "select 1")
    project.migrate()
    assert project.column("select min(version) from headwater.core_migrations") == [1]
    assert project.column("select to_regnamespace('demo')") == [None]

    project.migrate(headwater_demo=True)
    assert project.column("select min(version) from headwater.demo_migrations") == [1]
    assert project.versions() == [1]


def test_default_privileges_do_not_open_the_history(project, sql):
    sql.execute("""
        alter default privileges grant all on schemas to public, anon;
        alter default privileges grant all on tables to public;
        alter default privileges grant all on tables to anon with grant option;
    """)
    project.write("1_first.sql", "select 1")
    project.migrate(headwater_demo=True)
    assert project.column("""
        select has_table_privilege(
            'anon', 'headwater.' || history, 'select, insert, update, delete, truncate, trigger'
        )
        from unnest('{core_migrations, demo_migrations, migrations}'::text[]) as history
    """) == [False, False, False]
    assert project.column("select has_schema_privilege('anon', 'headwater', 'create')") == [False]


def test_a_role_that_cannot_create_the_schema_is_told_so(project, sql):
    sql.execute(f"revoke create on database {sql.info.dbname} from {OWNER}")
    project.write("1_first.sql", "select 1")
    assert project.refusal().startswith("Cannot keep the migration history: permission denied")
