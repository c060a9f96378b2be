"""Finds the shipments that a user may see."""

from typing import Any

from webapp.demo.errors import Refusal
from webapp.demo.shipments import repository
from webapp.demo.users.model import User


def all_of(user: User) -> list[dict[str, Any]]:
    return repository.visible_to(user.identity)


def require(user: User, shipment_id: int) -> dict[str, Any]:
    """Another organisation's shipment is refused just as one that does not exist."""
    if (shipment := repository.find(user.identity, shipment_id)) is None:
        raise Refusal(404, "Your organisation has no such shipment.")
    return shipment
