"""Small tools for tests that run real processes."""

import os
import random
import secrets
import socket
import time
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import jwt

from webapp.settings import Settings

REPOSITORY = Path(__file__).parents[2]
JWT_SECRET = secrets.token_hex(32)


def wait_until(predicate, timeout=10):
    """Return the first true result of `predicate()`, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {result!r} after {timeout} s")
        time.sleep(0.02)
    return result


def free_port():
    """A port below the ephemeral range, so no client takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def token(role="authenticated", expires_in=3600, **claims):
    """A JWT that test servers accept. Pass None to leave the role or the expiry out."""
    if role is not None:
        claims["role"] = role
    if expires_in is not None:
        claims.setdefault("exp", int(time.time() + expires_in))
    return jwt.encode(claims, jwt.Key.load(JWT_SECRET, "HS256"), "HS256")


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    # In a container with no init, nobody reaps an orphan.
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return True


def configuring_variables():
    """The variables now set that would steer Headwater, libpq or gunicorn."""
    settings = {setting.name.upper() for setting in fields(Settings)}
    prefixes = ("PG", "GUNICORN_", "FLASK_")
    return [name for name in os.environ if name in settings or name.startswith(prefixes)]


def clean_environment(**overrides):
    """An environment in which a child imports this checkout and has only the settings given.

    An override of None leaves that variable out.
    """
    environment = {
        **os.environ,
        **dict.fromkeys(configuring_variables()),
        "PYTHONPATH": REPOSITORY,
        "PYTHONUNBUFFERED": 1,
        **overrides,
    }
    return {name: str(value) for name, value in environment.items() if value is not None}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
