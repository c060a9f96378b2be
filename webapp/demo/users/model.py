"""A signed-in user, as the other modules know them."""

from dataclasses import dataclass
from uuid import UUID

from webapp import Identity

ROLE = "headwater_demo"


@dataclass(frozen=True)
class User:
    id: UUID
    name: str
    organisation_id: int
    organisation_name: str
    invitation_code: str

    @property
    def identity(self) -> Identity:
        """What the policies see, whether the query comes from a route or from the browser."""
        claims = {"role": ROLE, "sub": str(self.id), "demo_organisation_id": self.organisation_id}
        return Identity(ROLE, claims)
