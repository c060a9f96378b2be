"""Statements end where PostgreSQL would end them."""

import pytest

from webapp.migrations.lexer import split_statements


@pytest.mark.parametrize(
    "statement",
    [
        "select 'a;b', 'it''s;'",
        r"select 'ends in a backslash\'",
        r"select E'\';', e'\\', E'a''\';'",
        r"select date'\'",
        'select 1 as "a;""b"',
        "select $$;$$, $tag$ $$; $TAG$; $tag$, $é$;$é$",
        "select 1 as price$usd$",
        "prepare plan as select $1, $2",
        "select /* ; /* ; */ ; */ 1",
        "select -- it's; not the end\n 1",
        "select '--', '/*'",
        "(select 1) union (select 2)",
        "create rule r as on insert to t do also (select 1; select 2)",
        "create function f() returns int begin atomic select 1; select 2; end",
        "CREATE OR REPLACE PROCEDURE p() BEGIN /**/ ATOMIC SELECT CASE WHEN a THEN 1 END; END",
        "create function f() returns void begin atomic end",
        "create function begin(atomic int) returns int return 1",
        "select begin atomic from t",
    ],
)
def test_one_statement_is_kept_whole(statement):
    statements = split_statements(f"{statement};\n{statement};")
    assert [found.text for found in statements] == [statement, statement]


def test_a_statement_knows_the_line_of_its_first_word():
    sql = "-- one\n\nselect 'a\nb'; /* c\n */ select 2;;\n\nselect 3 -- no semicolon"
    assert [(found.line, found.text) for found in split_statements(sql)] == [
        (3, "select 'a\nb'"),
        (5, "select 2"),
        (7, "select 3"),
    ]


@pytest.mark.parametrize("sql", ["", " \n", ";;", "-- nothing", "/* nothing */;"])
def test_blank_text_has_no_statements(sql):
    assert list(split_statements(sql)) == []


@pytest.mark.parametrize("opening", ["'", "E'", '"', "$a$", "/*", "("])
def test_what_is_never_closed_takes_the_rest(opening):
    sql = f"select {opening} a; commit; b"
    assert [found.text for found in split_statements(sql)] == [sql]


def test_copy_data_and_psql_commands_are_not_read_as_sql():
    sql = "\\restrict a'b\ncopy t from stdin;\nit's; /*\n\\\\.\n\\.\nselect 1"
    assert [(found.line, found.text, found.copy_data) for found in split_statements(sql)] == [
        (1, "\\restrict a'b", None),
        (2, "copy t from stdin", "it's; /*\n\\\\.\n"),
        (6, "select 1", None),
    ]
