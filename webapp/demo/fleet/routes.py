"""The map, and the searches beside it."""

from typing import Any

from flask import Blueprint, render_template, request

from webapp.demo.errors import Refusal
from webapp.demo.fleet import service
from webapp.demo.users.routes import current_user

fleet = Blueprint("fleet", __name__)


@fleet.get("/fleet")
def page() -> str:
    user = current_user()
    try:
        return render_template("demo/fleet.html", user=user, **service.chart())
    except Refusal as refusal:
        return render_template("demo/error.html", user=user, refusal=refusal, title="No map yet")


@fleet.get("/fleet/near")
def near() -> dict[str, Any]:
    current_user()
    return service.near(*(request.args.get(name, "") for name in ("longitude", "latitude", "km")))


@fleet.post("/fleet/simulate")
def simulate() -> tuple[str, int]:
    current_user()
    service.simulate()
    return "", 204
