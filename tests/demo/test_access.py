"""Who is let into the demo, and how little the visitor's token opens."""

import json

import jwt
import psycopg
import pytest

from tests.support import OWNER, create_database
from tests.support.postgres import database_name


def test_the_server_renders_escaped_rows_under_a_strict_policy(serve_demo, sql):
    server = serve_demo()
    sql.execute("insert into demo.documents (shipment_id, name) values (1, '<b>bold</b>')")
    response = server.get("/")
    assert "&lt;b&gt;bold&lt;/b&gt;" in response.text
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_the_demo_is_absent_unless_asked_for(serve_demo):
    server = serve_demo(HEADWATER_DEMO=None)
    assert server.post("/demo/visitor-token").status == 404


def test_outside_development_nothing_is_handed_out(serve_demo):
    server = serve_demo(HEADWATER_DEV=None)
    assert "only in development" in server.get("/").text
    assert server.post("/demo/visitor-token").status == 403


def test_no_token_is_issued_that_would_open_the_users_own_tables(serve_demo, sql):
    server = serve_demo()
    sql.execute("create table orders (id int)")
    assert server.post("/demo/visitor-token").status == 200

    sql.execute("grant select (id) on orders to authenticated")
    assert server.post("/demo/visitor-token").status == 403
    assert "would also open public.orders" in server.get("/").text


def test_the_visitor_reads_one_organisation_and_writes_nothing(serve_demo, sql):
    server = serve_demo()
    token = server.post("/demo/visitor-token").json["token"]
    claims = jwt.decode(token, options={"verify_signature": False})
    sql.execute("select set_config('request.jwt.claims', %s, false)", [json.dumps(claims)])
    sql.execute("select set_config('role', %s, false)", [claims["role"]])
    assert sql.execute("select id from demo.organisations").fetchall() == [(1,)]
    assert sql.execute("select id from demo.shipments").fetchall() == [(1,)]
    assert sql.execute("select distinct shipment_id from demo.documents").fetchall() == [(1,)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql.execute("delete from demo.documents")


def test_a_deleted_shipment_is_explained(serve_demo, sql):
    server = serve_demo()
    sql.execute("delete from demo.shipments where id = 1")
    response = server.get("/")
    assert response.status == 404
    assert "sample shipment has been deleted" in response.text


@pytest.mark.parametrize(
    ("right", "status", "text"),
    [("createrole", 200, "Bill of lading"), ("nocreaterole", 503, "Have an administrator")],
)
def test_a_missing_role_is_made_or_asked_for(serve_demo, own_cluster, right, status, text):
    url = create_database(own_cluster)
    with psycopg.connect(own_cluster.url(database_name(url))) as superuser:
        superuser.execute(f"drop role authenticated; alter role {OWNER} {right}")
    response = serve_demo(database_url=url).get("/")
    assert response.status == status
    assert text in response.text
