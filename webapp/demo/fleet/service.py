"""Answers questions about the fleet, or says how to get PostGIS."""

from typing import Any

from webapp.demo.errors import Refusal
from webapp.demo.fleet import repository


def chart() -> dict[str, Any]:
    _require_postgis()
    return {"ports": repository.ports(), "routes": repository.route_outlines()}


def near(longitude: str, latitude: str, km: str) -> dict[str, Any]:
    point = (
        _number("The longitude", longitude, -180, 180),
        _number("The latitude", latitude, -90, 90),
    )
    radius = _number("The distance in km", km, 1, 20_000)
    _require_postgis()
    return {
        "port": repository.nearest_port(*point),
        "vessels": repository.vessels_within(*point, radius),
    }


def simulate() -> None:
    """Stands in for a feed of positions. Open maps ask for it, so an idle demo writes nothing."""
    _require_postgis()
    repository.move_vessels()


def _require_postgis() -> None:
    if repository.has_geography_columns():
        return
    if not repository.has_postgis():
        raise Refusal(
            501,
            f"The map needs PostGIS. Install postgresql-{repository.server_version()}-postgis-3"
            " with apt, and start ./run again. On a database of your own, have a superuser run"
            " CREATE EXTENSION postgis, and reload this page.",
        )
    repository.add_geography_columns()


def _number(label: str, text: str, least: int, most: int) -> float:
    refusal = Refusal(422, f"{label} must be a number from {least:,} to {most:,}.")
    try:
        number = float(text)
    except ValueError:
        raise refusal from None
    if not least <= number <= most:
        raise refusal
    return number
