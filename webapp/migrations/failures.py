"""Turns PostgreSQL's errors into one line that says where a migration failed, and why."""

import psycopg

from webapp.errors import SetupError
from webapp.migrations.files import Migration
from webapp.migrations.lexer import Statement


def failure_in(
    migration: Migration, error: psycopg.Error, statement: Statement | None = None
) -> SetupError:
    place = str(migration.path)
    if statement:
        place += f":{statement.line_at(int(error.diag.statement_position or 1) - 1)}"
    return SetupError(f"{place}: {describe(error)}")


def describe(error: psycopg.Error) -> str:
    # The details of these two classes of error quote rows, which stay out of logs.
    quotes_rows = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
    parts = (
        error.diag.message_primary or str(error),
        None if quotes_rows else error.diag.message_detail,
        error.diag.message_hint,
    )
    return " ".join(" ".join(part.split()).removesuffix(".") + "." for part in parts if part)
