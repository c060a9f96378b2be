"""The reference app, a trade-compliance desk. It uses only Headwater's public API."""

from flask import Blueprint, Flask, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from webapp import current_settings
from webapp.demo import protection
from webapp.demo.documents import worker
from webapp.demo.documents.routes import documents
from webapp.demo.errors import NotSignedIn, Refusal
from webapp.demo.fleet.routes import fleet
from webapp.demo.messages.routes import messages
from webapp.demo.shipments.routes import shipments
from webapp.demo.tasks.routes import tasks
from webapp.demo.transfers.routes import transfers
from webapp.demo.users.routes import users

demo = Blueprint(
    "demo", __name__, url_prefix="/demo", template_folder="templates", static_folder="static"
)
for module in (users, tasks, shipments, documents, messages, fleet, transfers):
    demo.register_blueprint(module)

demo.before_request(protection.check_request)
demo.after_request(protection.protect_response)
# On a request and not on import, which under `gunicorn --preload` happens before the fork.
demo.before_app_request(worker.ensure_running)


def install(app: Flask) -> None:
    """Serve the demo under `/demo`, and lead there from `/`."""
    app.register_blueprint(demo)
    app.add_url_rule("/", "demo_entrance", lambda: redirect(url_for("demo.shipments.desk")))


@demo.context_processor
def _template_values() -> dict[str, object]:
    return {"csrf_token": protection.csrf_token, "is_dev": current_settings().headwater_dev}


@demo.errorhandler(Refusal)
def _explain(refusal: Refusal) -> ResponseReturnValue:
    if not request.accept_mimetypes.accept_html:
        return {"message": refusal.message}, refusal.status
    if isinstance(refusal, NotSignedIn):
        return redirect(url_for("demo.users.sign_in_page"))
    return render_template("demo/error.html", refusal=refusal), refusal.status


@demo.errorhandler(413)
def _explain_size(_: HTTPException) -> ResponseReturnValue:
    return _explain(Refusal(413, f"That is too large: the limit is {protection.MAX_BODY_KB} KB."))
