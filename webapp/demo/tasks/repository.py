"""Writes tasks with the query builder. The browser reads them itself, under their policy."""

from uuid import UUID

from webapp import db


def add(user_id: UUID, title: str) -> None:
    db.schema("demo").table("tasks").insert({"user_id": str(user_id), "title": title}).execute()


def set_done(user_id: UUID, task_id: int, is_done: bool) -> bool:
    """False if this user has no such task."""
    update = db.schema("demo").table("tasks").update({"is_done": is_done})
    return bool(update.eq("id", task_id).eq("user_id", str(user_id)).execute().data)
