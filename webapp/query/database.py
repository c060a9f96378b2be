"""`db`: the adapter, with the builder on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from webapp.database.adapter import Adapter
from webapp.query.builder import Query, TableQueries, function_call
from webapp.query.request import Count
from webapp.settings import current_settings


@dataclass(frozen=True)
class Database(Adapter):
    _schema: str | None = None

    def schema(self, name: str) -> Self:
        """The same calls, with `table` and `rpc` in this schema, not the first of API_SCHEMAS."""
        return replace(self, _schema=name)

    def table(self, name: str) -> TableQueries:
        return TableQueries(self, self._schema or current_settings().api_schemas[0], name)

    from_ = table

    def rpc(
        self,
        fn: str,
        params: Mapping[str, Any] | None = None,
        count: Count | None = None,
        head: bool = False,
        get: bool = False,
    ) -> Query:
        schema = self._schema or current_settings().api_schemas[0]
        return function_call(self, schema, fn, params or {}, count, head, get)
