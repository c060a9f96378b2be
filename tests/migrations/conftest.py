"""A folder of migrations, tied to the test's database."""

from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

from webapp.errors import SetupError
from webapp.migrations import migrate, status
from webapp.settings import Settings


@dataclass
class Project:
    folder: Path
    database_url: str
    sql: psycopg.Connection

    def write(self, name, text):
        (self.folder / name).write_bytes(text.encode())

    def settings(self, **settings):
        defaults = {"database_url": self.database_url, "migrations_dir": str(self.folder)}
        return Settings(**defaults | settings)

    def migrate(self, **settings):
        migrate(self.settings(**settings))

    def states(self):
        return {file.version: file.state for file in status(self.settings()) if file.track == "app"}

    def refusal(self, **settings):
        """The message with which migrating fails, without the folder's path."""
        with pytest.raises(SetupError) as refused:
            self.migrate(**settings)
        return str(refused.value).replace(f"{self.folder}/", "")

    def column(self, query):
        return [value for (value,) in self.sql.execute(query)]

    def versions(self):
        return self.column("select version from headwater.migrations order by version")

    def tables(self):
        return self.column("select tablename from pg_tables where schemaname = 'public' order by 1")


@pytest.fixture
def project(tmp_path, database_url, sql):
    return Project(tmp_path, database_url, sql)
