import json
from datetime import date
from decimal import Decimal

import pytest
from flask import Flask

from webapp import APIError, Headwater, Identity, db


def ids(query):
    return [row["id"] for row in query.order("id").execute().data]


def test_a_shared_base_query_is_never_changed():
    base = db.table("shipments").select("id")
    negated = base.not_
    assert ids(base.eq("id", 1).limit(1)) == [1]
    assert base.eq("id", 2).single().execute().data == {"id": 2}
    assert (ids(negated.eq("id", 1)), ids(negated.eq("id", 2).lt("id", 3))) == ([2, 3], [1])
    assert ids(base) == [1, 2, 3]


def test_a_query_joins_the_transaction_it_runs_in(configure):
    configure(PG_POOL_MAX=1)
    made_outside = db.table("carriers").insert({"id": 4})

    def work():
        with db.transaction() as tx:
            tx.table("carriers").insert({"id": 3}).execute()
            made_outside.execute()
            assert ids(db.table("carriers").select("id")) == [1, 2, 3, 4]
            raise KeyError

    with pytest.raises(KeyError):
        work()
    assert ids(db.table("carriers").select("id")) == [1, 2]


def test_a_refused_write_is_undone_and_the_transaction_goes_on():
    with db.transaction() as tx:
        for query in (
            lambda q: q.single(),
            lambda q: q.maybe_single(),
            lambda q: q.max_affected(1),
        ):
            with pytest.raises(APIError):
                query(tx.table("documents").delete().gt("id", 0)).execute()
        tx.table("documents").delete().eq("id", 3).single().execute()
    assert ids(db.table("documents").select("id")) == [1, 2]


def test_a_query_runs_as_a_user():
    bob = db.as_user(Identity("authenticated", {"sub": "bob"}))
    with db.transaction():
        assert bob.table("shipments").update({"note": "x"}).gt("id", 0).execute().data[0]["id"] == 3
        assert ids(db.table("shipments").select("id").neq("note", "x")) == [1, 2]


def test_the_sql_shown_gives_the_same_rows_when_pasted(sql):
    query = (
        db.table("shipments")
        .select("ref, meta->seal, documents(name, checks(*))")
        .not_.in_("ref", ["it's \\ $1", "S-2"])
        .order("id")
        .limit(5)
    )
    text = query.sql()
    assert sql.execute(text).fetchone()[0] == query.execute().data
    assert max(map(len, text.splitlines())) < 160


def test_a_plan_is_shown_and_an_analyzed_write_undone():
    assert "shipments_pkey" in db.table("shipments").select("*").eq("id", 1).explain().execute()
    plan = db.table("documents").delete().gt("id", 0).explain(analyze=True, format="json").execute()
    assert "Execution Time" in plan.data[0]
    assert ids(db.table("documents").select("id")) == [1, 2, 3]


def test_python_values_keep_their_meaning(sql):
    sql.execute("create table kinds (n numeric, f float8, b bytea, d date, j jsonb)")
    exact = Decimal("12345678901234567890.123456789")
    row = {
        "n": exact,
        "f": float("-inf"),
        "b": b"\0\xff",
        "d": date(2024, 2, 1),
        "j": [2**80, exact],
    }
    made = db.table("kinds").insert(row).single().execute().data
    assert Decimal(str(made["n"])) == exact
    assert json.dumps(made["n"]) == json.dumps(float(exact))
    db.table("kinds").insert(made).execute()
    stored = sql.execute("select n, f, b, d, j::text from kinds").fetchall()
    assert (
        stored == [(exact, float("-inf"), b"\0\xff", date(2024, 2, 1), f"[{2**80}, {exact}]")] * 2
    )
    assert db.table("kinds").select("*", count="exact").match(row).execute().count == 2


def test_ten_thousand_ids_fit_in_a_filter():
    assert ids(db.table("ports").select("id").in_("id", range(2, 10_002))) == [2, 3]


def test_an_unhandled_error_tells_the_browser_nothing():
    app = Flask(__name__)
    Headwater(app)
    app.get("/")(lambda: db.table("ports").insert({"id": 1, "name": "x"}).execute())
    response = app.test_client().get("/")
    assert response.status_code == 500
    assert "ports" not in response.text


def test_a_filters_column_may_be_quoted_already():
    assert ids(db.table("ports").select("id").eq('"name"', "Busan")) == [2]
