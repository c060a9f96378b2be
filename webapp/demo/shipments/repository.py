"""Reads shipments and documents. These queries run as the owner, so each names the organisation."""

from typing import Any

from webapp import db


def first_shipment(organisation_id: int) -> dict[str, Any] | None:
    return db.query_one(
        """
        select id, reference, cargo, origin, destination, vessel
        from demo.shipments
        where organisation_id = %s
        order by id
        limit 1
        """,
        [organisation_id],
    )


def documents(organisation_id: int, shipment_id: int) -> list[dict[str, Any]]:
    return db.query(
        """
        select id, name, status
        from demo.documents
        where organisation_id = %s and shipment_id = %s
        order by id
        """,
        [organisation_id, shipment_id],
    )
