"""What a visitor may see of shipments."""

from typing import Any

from webapp.demo.errors import Unavailable
from webapp.demo.shipments import repository
from webapp.demo.visitors.service import Visitor


def featured_shipment(visitor: Visitor) -> dict[str, Any]:
    shipment = repository.first_shipment(visitor.organisation_id)
    if shipment is None:
        raise Unavailable(
            404,
            "The sample shipment has been deleted.",
            f"Insert a row with organisation_id {visitor.organisation_id} into demo.shipments.",
        )
    return shipment


def documents(visitor: Visitor, shipment_id: int) -> list[dict[str, Any]]:
    return repository.documents(visitor.organisation_id, shipment_id)
