"""The shipment page, and the rows that it fetches whenever its stream starts afresh."""

from typing import Any

from flask import Blueprint, render_template

from webapp.demo.shipments import service
from webapp.demo.visitors.service import admit_visitor

shipments = Blueprint("shipments", __name__)


@shipments.get("/")
def page() -> str:
    visitor = admit_visitor()
    shipment = service.featured_shipment(visitor)
    documents = service.documents(visitor, shipment["id"])
    return render_template("demo/shipment.html", shipment=shipment, documents=documents)


@shipments.get("/demo/shipments/<int:shipment_id>/documents")
def documents(shipment_id: int) -> list[dict[str, Any]]:
    return service.documents(admit_visitor(), shipment_id)
