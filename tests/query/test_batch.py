import pytest

SHIPMENT = {
    "id": "s",
    "method": "POST",
    "path": "/shipments?select=id,value",
    "body": {"ref": "new"},
}


def run(api, *operations, **options):
    return api("POST /batch/v1", {"operations": operations}, user="alice", **options)


def count(sql):
    return sql.execute(
        "select (select count(*) from shipments), count(*) from documents"
    ).fetchone()


def test_a_later_operation_uses_an_earlier_ones_result(api):
    response = run(
        api,
        SHIPMENT,
        {
            "id": "d",
            "method": "POST",
            "path": "/documents?select=id",
            "body": [{"name": "s.id"}, {"name": "b"}],
            "set": {"shipment_id": "s.id"},
        },
        {
            "method": "PATCH",
            "path": "/documents",
            "body": {"pages": 9},
            "match": {"id": "d.1.id"},
            "headers": {"Prefer": "return=minimal"},
        },
        {"method": "POST", "path": "/rpc/plus", "set": {"a": "s.id"}},
        {
            "method": "GET",
            "path": "/shipments?select=owner,documents(name,pages)&documents.order=id",
            "match": {"id": "s.id"},
            "headers": {"Prefer": "count=exact"},
        },
    )
    documents = [{"name": "s.id", "pages": 1}, {"name": "b", "pages": 9}]
    assert response.json["results"] == [
        {"status": 201, "data": [{"id": 100, "value": None}], "count": None},
        {"status": 201, "data": [{"id": 100}, {"id": 101}], "count": None},
        {"status": 204, "data": None, "count": None},
        {"status": 200, "data": 101, "count": None},
        {"status": 200, "data": [{"owner": "alice", "documents": documents}], "count": 1},
    ]


@pytest.mark.parametrize(
    ("last", "status", "code"),
    [
        (
            {"method": "POST", "path": "/shipments", "body": {"ref": "x", "owner": "bob"}},
            403,
            "42501",
        ),
        ({"method": "POST", "path": "/shipments", "body": {"ref": "new"}}, 409, "23505"),
        ({"method": "DELETE", "path": "/documents"}, 400, "21000"),
        ({"method": "GET", "path": "/nothing"}, 404, "PGRST205"),
        ({"method": "GET", "path": "/rpc/land?shipment=1"}, 405, "25006"),
        ({"method": "GET", "path": "/ports", "match": {"id": "s.ref"}}, 400, "HW002"),
        ({"method": "GET", "path": "/ports", "match": {"id": "s.value"}}, 400, "HW002"),
        ({"method": "GET", "path": "/ports", "match": {"id": "later.id"}}, 400, "HW002"),
    ],
)
def test_one_failure_undoes_all(api, sql, last, status, code):
    response = run(api, SHIPMENT, last)
    assert (response.status_code, response.json["code"], response.json["operation"]) == (
        status,
        code,
        1,
    )
    assert count(sql) == (3, 3)


def test_a_failure_at_commit_undoes_all(api, sql):
    sql.execute(
        "alter table documents alter constraint documents_shipment_id_fkey initially deferred"
    )
    orphan = {"method": "POST", "path": "/documents", "body": {"name": "x", "shipment_id": 404}}
    assert run(api, SHIPMENT, orphan).json["code"] == "23503"
    assert count(sql) == (3, 3)


def test_a_whole_batch_can_be_tried_and_undone(api, sql):
    assert run(api, SHIPMENT, prefer="tx=rollback").json["results"][0]["status"] == 201
    assert count(sql) == (3, 3)


@pytest.mark.parametrize(
    "operations", [[], [{"method": "GET", "path": "/ports"}] * 101, [{**SHIPMENT, "mach": {}}]]
)
def test_a_malformed_batch_is_refused(api, operations):
    assert run(api, *operations).json["code"] == "HW002"


def test_a_status_set_in_sql_is_that_operations_alone(api, sql):
    sql.execute("""
        create function accept() returns text language sql
            return set_config('response.status', '202', true)""")
    done = run(api, {"method": "POST", "path": "/rpc/accept"}, {"method": "GET", "path": "/ports"})
    assert [result["status"] for result in done.json["results"]] == [202, 200]
