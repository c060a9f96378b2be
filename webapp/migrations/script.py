"""Chooses which of a file's statements to send, so that the file is exactly one transaction."""

import re

from webapp.errors import SetupError
from webapp.migrations.files import Migration
from webapp.migrations.lexer import Statement, split_statements

# A BEGIN that names an isolation level is not among these: it is sent, and sets that level.
_BEGIN_OR_COMMIT = re.compile(
    r"(begin|start|commit|end)( work| transaction)?( and( no)? chain)?",
)
_ENDS_WITHOUT_COMMIT = re.compile(
    r"(rollback|abort)( work| transaction)?( and( no)? chain)?|prepare transaction( [eu])?"
)
_COPY_THROUGH_CLIENT = re.compile(r"copy\b.* (from|to) (stdin|stdout)\b.*")


def statements_to_run(migration: Migration) -> list[Statement]:
    statements = []
    for statement in split_statements(migration.sql):
        if objection := _objection(statement):
            raise SetupError(f"{migration.path}:{statement.line}: {objection}.")
        if not _BEGIN_OR_COMMIT.fullmatch(statement.outline):
            statements.append(statement)
    return statements


def _objection(statement: Statement) -> str | None:
    if _ENDS_WITHOUT_COMMIT.fullmatch(statement.outline):
        return "this would end the migration's transaction: remove it, or roll back to a savepoint"
    if _COPY_THROUGH_CLIENT.fullmatch(statement.outline):
        return "COPY with STDIN or STDOUT is not supported: write rows as INSERT statements"
    if statement.text.startswith("\\"):
        return f"{statement.text.split()[0]} is a psql command, not SQL: remove it"
    return None
