"""/realtime/v1: streams for whoever has a verified token."""

from flask import Blueprint, Response, request

from webapp.auth.tokens import current_authenticator
from webapp.cors import allow_cross_origin
from webapp.realtime.response import stream_response
from webapp.realtime.subscription import TableRequest
from webapp.settings import current_settings

blueprint = Blueprint("headwater_realtime", __name__, url_prefix="/realtime/v1")
blueprint.after_request(allow_cross_origin)


@blueprint.get("/stream")
def stream() -> Response:
    headers = request.headers
    identity = current_authenticator().identify(headers.get("Authorization"), headers.get("apikey"))
    schemas = current_settings().served_schemas
    return stream_response(
        [TableRequest.parse(text, schemas) for text in dict.fromkeys(request.args.getlist("sub"))],
        [],
        identity=identity,
        user_id=identity.user_id,
        expires_at=identity.expires_at,
        rejoins_on_reset=False,
    )
