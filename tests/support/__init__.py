"""What tests share besides fixtures: real servers, tokens, and waiting without sleeping blindly."""

from tests.support.helpers import (
    JWT_SECRET,
    REPOSITORY,
    clean_environment,
    free_port,
    is_alive,
    token,
    wait_until,
)
from tests.support.postgres import OWNER, OWNER_PASSWORD, create_database
from tests.support.server import Response, Server

__all__ = [
    "JWT_SECRET",
    "OWNER",
    "OWNER_PASSWORD",
    "REPOSITORY",
    "Response",
    "Server",
    "clean_environment",
    "create_database",
    "free_port",
    "is_alive",
    "token",
    "wait_until",
]
