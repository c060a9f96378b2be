"""Stores messages. The table is watched, so storing one is also what sends it."""

from uuid import UUID

from webapp import db


def add(shipment_id: int, author_id: UUID, body: str) -> None:
    db.execute(
        "insert into demo.messages (shipment_id, author_id, body) values (%s, %s, %s)",
        [shipment_id, author_id, body],
    )
