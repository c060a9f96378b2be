"""/realtime/v1/describe: tells a client how to follow a query, so that it need not parse one."""

from time import monotonic

import msgspec
import psycopg
from flask import Blueprint, Response, request

from webapp.cors import allow_cross_origin
from webapp.database.adapter import Adapter
from webapp.query.catalog_cache import catalogs
from webapp.query.errors import api_error
from webapp.query.parameters import require_no_nul
from webapp.realtime.access import current_access
from webapp.realtime.recipe import recipe_for
from webapp.realtime.routes import caller
from webapp.realtime.session import borrowed_session
from webapp.realtime.subscription import TableRequest
from webapp.settings import current_settings

blueprint = Blueprint("headwater_describe", __name__, url_prefix="/realtime/v1")
blueprint.after_request(allow_cross_origin)


@blueprint.get("/describe/<path:table>")
def describe(table: str) -> Response:
    """`table` is named as in a subscription, and the query string is the one for REST."""
    role = caller().role
    pairs = list(request.args.items(multi=True))
    named = TableRequest.parse(require_no_nul(table), current_settings().schemas_for(role))
    query = TableRequest.of(table, named.schemas, named.table, pairs).query
    try:
        with borrowed_session() as session:
            access = current_access(session, named.schemas, named.table, role)
        # The very latest: a client asks again just after a table has changed.
        catalog = catalogs.current(Adapter(), access.table.schema, since=monotonic()).catalog
        with borrowed_session() as session:
            recipe = recipe_for(session, catalog, access, query, pairs)
    except psycopg.Error as error:
        raise api_error(error) from error
    return Response(
        msgspec.json.encode(recipe),
        headers={"Cache-Control": "no-store"},
        mimetype="application/json",
    )
