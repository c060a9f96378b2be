"""Adds a user's tasks and ticks them off."""

from webapp.demo.errors import Refusal
from webapp.demo.tasks import repository
from webapp.demo.users.model import User
from webapp.demo.validation import required_text


def add(user: User, title: str) -> None:
    repository.add(user.id, required_text("The task", title, 200))


def set_done(user: User, task_id: int, is_done: bool) -> None:
    if not repository.set_done(user.id, task_id, is_done):
        raise Refusal(404, "You have no such task.")
