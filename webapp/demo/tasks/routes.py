"""Takes changes to tasks. The page learns of them from its live query, not from the answer."""

from flask import Blueprint, request

from webapp.demo.tasks import service
from webapp.demo.users.routes import current_user

tasks = Blueprint("tasks", __name__)


@tasks.post("/tasks")
def add() -> tuple[str, int]:
    service.add(current_user(), request.form["title"])
    return "", 204


@tasks.post("/tasks/<int(max=9223372036854775807):task_id>")
def set_done(task_id: int) -> tuple[str, int]:
    service.set_done(current_user(), task_id, request.form["is_done"] == "true")
    return "", 204
