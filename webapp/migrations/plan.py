"""Compares a folder with its history: what is left to apply, and what must be refused."""

from collections.abc import Sequence

from webapp.errors import SetupError
from webapp.migrations.files import Migration
from webapp.migrations.history import Record


def pending(migrations: Sequence[Migration], records: Sequence[Record]) -> list[Migration]:
    """Both are oldest first. A record may have no file: that is older code on a newer database."""
    unmatched = {record.version: record for record in records}
    unapplied = []
    for migration in migrations:
        if record := unmatched.pop(migration.version, None):
            _check_applied(migration, record)
        else:
            unapplied.append(migration)
    for migration in unapplied:
        for record in unmatched.values():
            _check_not_renumbered(migration, record)
    if unapplied and records and unapplied[0].version < records[-1].version:
        raise SetupError(
            f"{unapplied[0].path} is older than {_describe(records[-1])}, which is already applied:"
            " give it a later timestamp."
        )
    return unapplied


def _check_applied(migration: Migration, record: Record) -> None:
    if record.state == "partial":
        raise SetupError(
            f"{migration.path} is only partly applied: finish it with the release that began it."
        )
    if migration.checksum != record.checksum:
        raise SetupError(
            f"{migration.path} has changed since it was applied:"
            " restore it, and put the change in a new migration."
        )


def _check_not_renumbered(migration: Migration, record: Record) -> None:
    if (migration.name, migration.checksum) == (record.name, record.checksum):
        raise SetupError(
            f"{migration.path} was already applied as {_describe(record)}: restore its timestamp."
        )


def _describe(record: Record) -> str:
    return f"version {record.version} ({record.name})"
