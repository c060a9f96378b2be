"""The shipment page."""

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
