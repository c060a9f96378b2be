"""Serves the browser client and its type declarations."""

from pathlib import Path

from flask import Blueprint, Response, send_file

blueprint = Blueprint("headwater_clients", __name__, url_prefix="/realtime/v1")

_MEDIA_TYPES = {"headwater.js": "text/javascript", "headwater.d.ts": "text/plain"}


@blueprint.get("/<any('headwater.js', 'headwater.d.ts'):name>")
def client_file(name: str) -> Response:
    # Revalidated on each use, so that a page never pairs an old client with a new server.
    response = send_file(Path(__file__).with_name(name), _MEDIA_TYPES[name], max_age=0)
    response.headers["Access-Control-Allow-Origin"] = "*"  # It is public, whatever the API is.
    return response
