"""The accounts page, and its transfer form."""

from flask import Blueprint, render_template, request

from webapp.demo.transfers import service
from webapp.demo.users.routes import current_user

transfers = Blueprint("transfers", __name__)


@transfers.get("/accounts")
def page() -> str:
    return render_template("demo/accounts.html", user=current_user())


@transfers.post("/transfers")
def transfer() -> tuple[dict[str, int], int]:
    receipt = service.transfer(
        current_user(),
        payer=request.form.get("payer", ""),
        payee=request.form.get("payee", ""),
        amount=request.form.get("amount", ""),
        key=request.form.get("idempotency_key", ""),
    )
    return {"id": receipt.id}, 200 if receipt.is_repeat else 201
