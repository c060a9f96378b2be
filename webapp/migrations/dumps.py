"""Fits pg_dump's output to a database that has a public schema, Headwater, and other roles."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from webapp.migrations.lexer import Statement

# Unlike the opening comment, this is also in what the Supabase CLI makes of a dump.
_SIGNATURE = "SELECT pg_catalog.set_config('search_path', '', false)"
_HEADING = re.compile(
    r"^-- (?:Data for )?Name: (?P<name>.*); Type: (?P<type>.*); Schema: (?P<schema>.*?);", re.M
)
_CLOSING_COMMENT = "-- PostgreSQL database dump complete"

# The runner chooses its own timeouts, and servers before 17 do not know transaction_timeout.
_TIMEOUT = re.compile(r"set \w+_timeout")
_CREATE_PUBLIC = re.compile(r'CREATE SCHEMA "?public"?')
_PUBLIC_FUNCTION = re.compile(r'FUNCTION "?(publish|reset|watch|unwatch)"?\(')
_OWNER_TO = re.compile(r"alter .*\bowner to( \S+)?")
_NEEDS_AN_OWNER = re.compile(
    r"alter default privileges for role .*|comment on (extension|schema) .*"
)
_TABLE = re.compile(r"create (unlogged |foreign )?table\b.*")
_ACTS_AS_ITS_OWNER = re.compile(
    r"create (or replace )?((materialized )?view|(function|procedure)\b.* security definer)\b.*"
)


def is_dump(statements: Sequence[Statement]) -> bool:
    return any(statement.text == _SIGNATURE for statement in statements)


def dispensable(statements: Sequence[Statement]) -> set[Statement]:
    """What only a role of the dumped server may be able to run, and is safe to do without.

    A view or definer function must keep an owner who did not own every table. With the migrating
    role in that place, it would get past the grants and policies that held it back.
    """
    owners = list(_owners(statements))
    table_owners = {owner for creation, _, owner in owners if creation.is_like(_TABLE)}
    return {statement for statement in statements if statement.is_like(_NEEDS_AN_OWNER)} | {
        handover
        for creation, handover, owner in owners
        if table_owners <= {owner} or not creation.is_like(_ACTS_AS_ITS_OWNER)
    }


def _owners(statements: Sequence[Statement]) -> Iterator[tuple[Statement, Statement, str]]:
    """Each OWNER TO, between the CREATE that it follows and the role that it names."""
    creation = None
    for statement in statements:
        if statement.outline.startswith("create "):
            creation = statement
        elif statement.is_like(_OWNER_TO):
            *_, owner = statement.tokens()
            yield creation or statement, statement, owner


def adapt(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in _without_headwater(statements):
        if _CREATE_PUBLIC.fullmatch(statement.text):
            yield replace(statement, text="create schema if not exists public")
        elif not statement.is_like(_TIMEOUT):
            yield statement


def _without_headwater(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Headwater's own tracks have made its schemas, and its log and keys belong to one database."""
    schemas = ["headwater", "headwater_capture"]
    if any("Name: demo_migrations; Type: TABLE" in statement.comments for statement in statements):
        schemas.append("demo")
    # What --clean writes comes before the first heading.
    drops_ours = re.compile(
        rf'(DROP|ALTER) [A-Z ]+ (\S+ ON )?"?({"|".join(schemas)})"?(\.|$)',
    )
    heading, is_opening = None, True
    for statement in statements:
        if headings := list(_HEADING.finditer(statement.comments)):
            heading, is_opening = headings[-1], False
        if _CLOSING_COMMENT in statement.comments:
            heading, is_opening = None, False
        if is_opening and drops_ours.match(statement.text):
            continue
        # A SET is for the entries that follow it.
        if not (heading and _is_ours(heading, schemas)) or statement.outline.startswith("set "):
            yield statement


def _is_ours(heading: re.Match[str], schemas: list[str]) -> bool:
    if heading["type"] == "ACL" and _PUBLIC_FUNCTION.match(heading["name"]):
        return False  # Who may publish is the user's choice.
    if heading["type"] in ("SCHEMA", "ACL", "COMMENT") and heading["schema"] == "-":
        return heading["name"].removeprefix("SCHEMA ").strip('"') in schemas
    return heading["schema"] in schemas
