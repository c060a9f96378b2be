"""The desk, and a page for each shipment."""

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from webapp.demo.shipments import service
from webapp.demo.users.routes import current_user

shipments = Blueprint("shipments", __name__)


@shipments.get("/")
def desk() -> str:
    user = current_user()
    return render_template("demo/desk.html", user=user, shipments=service.all_of(user))


@shipments.get("/shipments/first")
def first() -> ResponseReturnValue:
    found = service.all_of(current_user())
    return redirect(url_for(".page", shipment_id=found[0]["id"]) if found else url_for(".desk"))


@shipments.get("/shipments/<int:shipment_id>")
def page(shipment_id: int) -> str:
    user = current_user()
    shipment = service.require(user, shipment_id)
    return render_template("demo/shipment.html", user=user, shipment=shipment)
