"""The forms a row can take: a dict, a dict with camelCase keys, or a dataclass."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.rows import RowFactory, RowMaker

_WORD_BREAK = re.compile(r"(?<=[^_])_+([^_])")


def camel_case(**columns: Any) -> dict[str, Any]:
    """As `row=camel_case`, turns `created_at` into `createdAt`. Values are left as they are."""
    return {_camel(name): value for name, value in columns.items()}


def row_factory(row: Callable[..., Any]) -> RowFactory[Any]:
    """A psycopg row factory that calls `row` with each column as a keyword."""

    def factory(cursor: psycopg.Cursor[Any]) -> RowMaker[Any]:
        names = [column.name for column in cursor.description or ()]
        if row is camel_case:
            names = [_camel(name) for name in names]
        if len(set(names)) < len(names):
            raise psycopg.ProgrammingError(
                f"the result has two columns named {Counter(names).most_common(1)[0][0]!r},"
                " and one would hide the other: rename one with AS."
            )

        def as_dict(values: Sequence[Any]) -> dict[str, Any]:
            return dict(zip(names, values, strict=True))

        return as_dict if row in (dict, camel_case) else lambda values: row(**as_dict(values))

    return factory


def _camel(name: str) -> str:
    return _WORD_BREAK.sub(lambda match: match[1].upper(), name)
