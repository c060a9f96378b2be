"""Headwater turns a plain PostgreSQL database into a live backend."""

from webapp.app import Headwater, create_app
from webapp.auth.identity import Identity
from webapp.auth.tokens import issue_token
from webapp.database.rows import camel_case
from webapp.errors import APIError
from webapp.query.database import Database
from webapp.realtime.live import live
from webapp.settings import current_settings

db = Database()

__all__ = [
    "APIError",
    "Database",
    "Headwater",
    "Identity",
    "camel_case",
    "create_app",
    "current_settings",
    "db",
    "issue_token",
    "live",
]
