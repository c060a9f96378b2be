"""Keeps the operator's pages to the operator."""

from hmac import compare_digest
from urllib.parse import urlsplit

from flask import request

from webapp.errors import APIError
from webapp.settings import current_settings


def require_operator() -> None:
    """OPERATOR_TOKEN as a bearer token, or as the password that a browser asks for."""
    settings = current_settings()
    if settings.headwater_dev and _is_from_this_machine():
        return
    if settings.operator_token is None:
        hint = "To turn it on, set OPERATOR_TOKEN."
        raise APIError(404, "HW200", "This page is turned off", hint=hint)
    given = request.authorization
    secret = (given.token or given.password or "") if given else ""
    if not compare_digest(secret.encode(), settings.operator_token.encode()):
        challenge = {"WWW-Authenticate": 'Basic realm="Headwater operator", charset="UTF-8"'}
        hint = "Give OPERATOR_TOKEN as a bearer token, or as the password."
        raise APIError(401, "HW201", "This page is for operators", hint=hint, headers=challenge)


def _is_from_this_machine() -> bool:
    """Any client can send this machine's name, and any site can point its own at 127.0.0.1."""
    host = urlsplit(request.host_url).hostname
    return request.remote_addr in ("127.0.0.1", "::1") and host in ("127.0.0.1", "localhost")
