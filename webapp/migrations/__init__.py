"""Brings a database up to date from folders of SQL files. docs/migrations.md has the rules."""

from webapp.migrations.runner import migrate

__all__ = ["migrate"]
