"""The reference app, a trade-compliance desk. It uses only Headwater's public API."""

from flask import Blueprint, Flask, Response, render_template

from webapp.demo.errors import Unavailable
from webapp.demo.shipments.routes import shipments
from webapp.demo.visitors.routes import visitors

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

demo = Blueprint(
    "demo",
    __name__,
    template_folder="templates",
    static_folder="static",
    static_url_path="/demo/static",
)
demo.register_blueprint(shipments)
demo.register_blueprint(visitors)


def install(app: Flask) -> None:
    """Serve the demo's page at `/`, and everything else of it under `/demo`."""
    app.register_blueprint(demo)


@demo.after_request
def _add_security_headers(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers.setdefault("Cache-Control", "no-store")
    return response


@demo.errorhandler(Unavailable)
def _explain(error: Unavailable) -> tuple[str, int]:
    return render_template("demo/unavailable.html", error=error), error.status
