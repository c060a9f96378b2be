"""Turns what `supabase db dump` writes into SQL that an ordinary owner can run anywhere."""

import re
from dataclasses import dataclass
from pathlib import Path

from webapp.errors import SetupError
from webapp.migrations.files import decode
from webapp.migrations.lexer import split_statements

_PLATFORM_ROLE = (
    r'"?(postgres|pg_database_owner|authenticator|dashboard_user|pgbouncer'
    r'|(supabase|pgsodium)_\w+)"?'
)
# Supabase's own, and those that it installs as a superuser.
_PLATFORM_EXTENSION = (
    r'"?(pg_graphql|supabase_vault|pgsodium|pgjwt|pg_net|pg_cron|pg_stat_statements'
    r'|wrappers|hypopg|index_advisor)\b"?'
)
_NAME = r'("[^"]+"|\w+)'


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Matches the start of a statement, in the capitals that pg_dump writes."""
    return re.compile("|".join(patterns), re.DOTALL)


# These mean nothing away from Supabase.
_BOOKKEEPING = _any_of(
    rf"ALTER .* OWNER TO {_PLATFORM_ROLE}$",
    rf"(GRANT|REVOKE|ALTER DEFAULT PRIVILEGES) .* (TO|FROM) {_PLATFORM_ROLE}( WITH GRANT OPTION)?$",
    r'ALTER DEFAULT PRIVILEGES FOR ROLE "?supabase_',
    r"ALTER DEFAULT PRIVILEGES .* GRANT ",  # They would open every table that is made later.
    r"COMMENT ON EXTENSION ",
    r"GRANT MAINTAIN ON ",
    r"\\(un)?restrict ",
)
# The app may miss these.
_FEATURES = _any_of(
    rf"CREATE EXTENSION (IF NOT EXISTS )?{_PLATFORM_EXTENSION}",
    r'CREATE (OR REPLACE )?TRIGGER .* EXECUTE FUNCTION "?supabase_functions"?\.',
    rf'CREATE POLICY {_NAME} ON "?(storage|realtime)"?\.',
    rf"CREATE POLICY {_NAME} ON \S+( AS \w+)?( FOR \w+)? TO {_PLATFORM_ROLE} (USING|WITH) ",
)
_WHOLE_DATABASE = _any_of(r'CREATE SCHEMA (IF NOT EXISTS )?"?(auth|storage)"?$')
# Who runs the migration takes the place of postgres, and MAINTAIN is new in PostgreSQL 17.
_UNPORTABLE_CLAUSE = re.compile(
    r'(?<=^ALTER DEFAULT PRIVILEGES) FOR ROLE "?postgres\b"?|(?<=[A-Z]), ?MAINTAIN\b'
)


@dataclass(frozen=True)
class PortableSchema:
    sql: str
    left_out: list[str]
    """The start of each statement whose absence the app may notice."""


def make_portable(dump: Path) -> PortableSchema:
    kept, left_out = [], []
    for statement in split_statements(_read(dump)):
        text = statement.text
        if _WHOLE_DATABASE.match(text) or statement.outline.startswith(("copy", "insert")):
            raise SetupError(
                f"{dump}:{statement.line}: this dump holds rows, or Supabase's own schemas:"
                " make one of your schema alone, with `supabase db dump -f schema.sql`."
            )
        if _FEATURES.match(text):
            # Only its start: a webhook's arguments hold a key.
            left_out.append(re.split(r" (?:WITH|EXECUTE|USING) |\n", text)[0])
        elif not _BOOKKEEPING.match(text):
            is_grant = statement.outline.startswith(("grant", "alter default privileges"))
            kept.append(_UNPORTABLE_CLAUSE.sub("", text) if is_grant else text)
    header = [
        "-- The schema from Supabase, without the owners and grants that name its own roles.\n",
        *(f"-- Left out: {start}\n" for start in left_out),
    ]
    return PortableSchema("".join(header) + "".join(f"\n{text};\n" for text in kept), left_out)


def _read(dump: Path) -> str:
    try:
        return decode(dump.read_bytes())
    except UnicodeDecodeError:
        raise SetupError(
            f"{dump} is not UTF-8 text: make it with `supabase db dump -f schema.sql`."
        ) from None
