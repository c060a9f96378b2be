"""Money is neither made nor lost, and moves once."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from webapp.demo.errors import Refusal
from webapp.demo.transfers import service
from webapp.demo.users import service as users

ORDER = {"payer": "1", "payee": "2", "amount": "0.10", "idempotency_key": "first"}


def balances(sql):
    return [row[0] for row in sql.execute("select balance from demo.accounts order by id limit 2")]


def test_a_thousand_opposing_transfers_keep_the_total(app, configure, sql):
    configure(PG_POOL_MAX=16)
    sql.execute("update demo.accounts set balance = 100")
    user = users.user_of(users.sign_in_as_sample("officer"))
    amounts = random.Random(0).choices(["0.01", "19.99", "75.50", "150.00", "200.01"], k=1000)

    def attempt(n):
        payer, payee = ("1", "2") if n % 2 else ("2", "1")
        try:
            service.transfer(user, payer=payer, payee=payee, amount=amounts[n], key=str(n))
        except Refusal as refusal:  # A deadlock or an overdraft would be a database error.
            return refusal.status
        return 201

    with ThreadPoolExecutor(16) as threads:
        outcomes = Counter(threads.map(attempt, range(1000)))

    assert outcomes.keys() == {201, 409}
    count, gained = sql.execute(
        "select count(*), sum(case payee_id when 1 then amount else -amount end)"
        " from demo.transfers"
    ).fetchone()
    assert count == outcomes[201]
    assert balances(sql) == [100 + gained, 100 - gained]


def test_a_key_pays_once_and_only_for_its_own_content(officer, sql):
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda _: officer.post("/transfers", **ORDER), range(4)))
    assert sorted(each.status_code for each in answers) == [200, 200, 200, 201]
    assert len({each.json["id"] for each in answers}) == 1
    for change in ({"amount": "0.20"}, {"payee": "3"}):
        reused = officer.post("/transfers", **ORDER | change)
        assert reused.status_code == 409
        assert "different transfer" in reused.json["message"]
    assert balances(sql) == [Decimal("47999.90"), Decimal("12500.10")]


def test_bad_transfers_are_refused_with_the_cause(officer, sql):
    for change, status, cause in [
        ({"amount": "0"}, 422, "more than zero"),
        ({"amount": "-5"}, 422, "more than zero"),
        ({"amount": "0.001"}, 422, "two decimals"),
        ({"amount": "NaN"}, 422, "two decimals"),
        ({"amount": "48000.01"}, 409, "has only $48,000.00"),
        ({"payee": "1"}, 422, "two different accounts"),
        ({"payee": "999"}, 404, "no such account"),
        ({"payer": "4"}, 404, "no such account"),  # Another organisation's.
        ({"idempotency_key": ""}, 422, "key is empty"),
    ]:
        answer = officer.post("/transfers", **ORDER | change)
        assert answer.status_code == status, change
        assert cause in answer.json["message"]
    assert balances(sql) == [48000, 12500]
    assert sql.execute("table demo.transfers").rowcount == 0
