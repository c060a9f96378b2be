"""What the compiler knows of a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from psycopg import sql

from webapp.errors import APIError


def identifier(*names: str) -> str:
    return sql.Identifier(*names).as_string()


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name[:100].lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[close[0]]}'?" if close else None


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # As SQL, with its modifier.
    base_type: str  # The name of the type, or of the one under its domains.
    # Whether two values are equal exactly when they print alike.
    equal_as_text: bool = False
    default: str | None = None
    # The functions of a domain's implicit casts, which set how the API shows and reads it.
    to_json: str | None = None
    from_text: str | None = None
    from_json: str | None = None
    function: str | None = None  # Of a computed column.


@dataclass(frozen=True, eq=False)
class Table:
    oid: int
    schema: str
    name: str
    columns: dict[str, Column]
    primary_key: tuple[str, ...] = ()
    computed: dict[str, Column] = field(default_factory=dict)

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        columns = {column["name"]: Column(**column) for column in row["columns"]}
        return cls(row["oid"], row["schema"], row["name"], columns, tuple(row["primary_key"]))

    @cached_property
    def sql(self) -> str:
        return identifier(self.schema, self.name)

    def column(self, name: str) -> Column:
        if found := self.columns.get(name) or self.computed.get(name):
            return found
        raise APIError(
            400,
            "42703",
            f"column {self.name}.{name} does not exist",
            hint=did_you_mean(name, [*self.columns, *self.computed]),
        )
