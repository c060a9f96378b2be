"""Hands the page a token each time it connects or fetches."""

from flask import Blueprint

from webapp.demo.visitors import service

visitors = Blueprint("visitors", __name__)


@visitors.post("/demo/visitor-token")
def token() -> dict[str, str]:
    return {"token": service.token_for(service.admit_visitor())}
