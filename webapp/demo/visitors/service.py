"""Decides whether a stranger may be the sample user, and issues that user's token."""

from dataclasses import dataclass

from webapp import current_settings, issue_token
from webapp.demo.errors import Unavailable
from webapp.demo.visitors import repository

_ROLE = "authenticated"
_TOKEN_LIFETIME_SECONDS = 600


@dataclass(frozen=True)
class Visitor:
    user_id: str
    organisation_id: int


# No sign-in service gives out the nil UUID, and a policy that casts the subject accepts it.
_SAMPLE_VISITOR = Visitor(user_id="00000000-0000-0000-0000-000000000000", organisation_id=1)


def admit_visitor() -> Visitor:
    settings = current_settings()
    if not settings.headwater_dev:
        raise Unavailable(
            403,
            "The demo signs in anyone who opens it, so it runs only in development.",
            "Start it on your own machine with ./run or headwater dev --demo.",
        )
    if not repository.can_read_demo_as(_ROLE):
        raise Unavailable(
            503,
            f"The demo needs the role {_ROLE}, which this database user could not set up.",
            f"Have an administrator create the role {_ROLE}, grant it to this user,"
            " and grant it USAGE on the schema demo and SELECT on the tables there.",
        )
    other_schemas = [schema for schema in settings.api_schemas if schema != "demo"]
    if table := repository.first_table_granted_to(_ROLE, other_schemas):
        raise Unavailable(
            403,
            f"The visitor's token would also open {table}, which is granted to {_ROLE}.",
            "Set API_SCHEMAS=demo while you try the demo, or give it a database of its own.",
        )
    return _SAMPLE_VISITOR


def token_for(visitor: Visitor) -> str:
    claims = {
        "role": _ROLE,
        "sub": visitor.user_id,
        "demo_organisation_id": visitor.organisation_id,
    }
    return issue_token(claims, lifetime_seconds=_TOKEN_LIFETIME_SECONDS)
