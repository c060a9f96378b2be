"""SQL for accounts and transfers, in plain psycopg on the service's connection."""

from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

from psycopg import Connection
from psycopg.rows import tuple_row


@dataclass(frozen=True)
class Transfer:
    organisation_id: int
    idempotency_key: str
    payer_id: int
    payee_id: int
    amount: Decimal


def lock_balances(conn: Connection[Any], transfer: Transfer) -> dict[int, Decimal]:
    """Always in the order of their ids, so that opposing transfers queue and cannot deadlock."""
    query = """
        select id, balance from demo.accounts
        where organisation_id = %(organisation_id)s and id in (%(payer_id)s, %(payee_id)s)
        order by id for update"""
    return dict(conn.cursor(row_factory=tuple_row).execute(query, asdict(transfer)).fetchall())


def record(conn: Connection[Any], transfer: Transfer) -> int | None:
    """Its id, or None if its key has been used. It waits for a transaction that has the key."""
    query = """
        insert into demo.transfers (organisation_id, idempotency_key, payer_id, payee_id, amount)
        values (%(organisation_id)s, %(idempotency_key)s, %(payer_id)s, %(payee_id)s, %(amount)s)
        on conflict (organisation_id, idempotency_key) do nothing
        returning id"""
    return _id(conn, query, transfer)


def find_identical(conn: Connection[Any], transfer: Transfer) -> int | None:
    query = """
        select id from demo.transfers
        where organisation_id = %(organisation_id)s and idempotency_key = %(idempotency_key)s
          and payer_id = %(payer_id)s and payee_id = %(payee_id)s and amount = %(amount)s"""
    return _id(conn, query, transfer)


def add_to_balance(conn: Connection[Any], account_id: int, amount: Decimal) -> None:
    conn.execute(
        "update demo.accounts set balance = balance + %s where id = %s", [amount, account_id]
    )


def _id(conn: Connection[Any], query: str, transfer: Transfer) -> int | None:
    row = conn.cursor(row_factory=tuple_row).execute(query, asdict(transfer)).fetchone()
    return row[0] if row else None
