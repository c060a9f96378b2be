"""Reads shipments as the user, so that the policy, and no filter here, keeps others' out."""

from typing import Any

from webapp import Identity, db


def visible_to(identity: Identity) -> list[dict[str, Any]]:
    query = db.as_user(identity).schema("demo").table("shipments").select("*")
    shipments: list[dict[str, Any]] = query.order("id").execute().data
    return shipments


def find(identity: Identity, shipment_id: int) -> dict[str, Any] | None:
    return db.as_user(identity).query_one(
        "select * from demo.shipments where id = %s", [shipment_id]
    )
