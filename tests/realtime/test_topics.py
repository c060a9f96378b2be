"""Messages, and streams from the app's own route."""

import time

import psycopg
import pytest

from tests.support import token
from tests.support.streams import EventStream, request_stream, subscribe
from webapp import Identity, create_app, db, live

pytestmark = pytest.mark.usefixtures("documents", "configure")


def payloads(watcher):
    return [event["payload"] for event in watcher.events()]


def test_a_message_is_sent_at_commit_to_its_topic_or_its_recipient_and_replays(watch, sql):
    alice, bob = watch("topic:uploads", "topic:room:1", room=1), watch("topic:uploads", user="bob")
    before = bob.stream.last_id
    with pytest.raises(KeyError), db.transaction() as tx:  # noqa: PT012
        tx.publish("uploads", "rolled back")
        raise KeyError
    with db.as_user(Identity("authenticated")).transaction() as tx:
        tx.publish("uploads", {"id": 7}, recipient="alice")
        assert tx.query_value("select current_user") == "authenticated"
    db.publish("uploads", "x" * 100_000)
    sql.execute("select headwater.publish('room:1', '\"a\\nb\"'), headwater.publish('room:2', '2')")
    events = alice.events()
    assert events[0].data == {"sub": "topic:uploads", "topic": "uploads", "payload": {"id": 7}}
    assert [event["payload"] for event in events[1:]] == ["x" * 100_000, "a\nb"]
    assert (
        payloads(bob)
        == payloads(watch("topic:uploads", user="bob", last_id=before))
        == ["x" * 100_000]
    )


def test_a_users_own_trigger_can_publish(watch, sql):
    sql.execute("""
        create function announce() returns trigger language plpgsql security definer as $$
        begin perform headwater.publish('uploads', to_jsonb(new.id), headwater.user_id());
            return null; end $$;
        create trigger announce after insert on documents for each row execute function announce();
        grant insert on documents to authenticated""")
    alice, bob = watch("topic:uploads"), watch("topic:uploads", user="bob")
    db.as_user(Identity("authenticated", {"sub": "bob"})).table("documents").insert(
        {"id": 1}
    ).execute()
    assert (payloads(alice), payloads(bob)) == ([], [1])


def test_a_message_too_large_is_refused():
    with pytest.raises(psycopg.errors.ProgramLimitExceeded):
        db.publish("uploads", "x" * 2**20)


def test_without_a_rule_nobody_joins_a_topic(serve):
    assert request_stream(serve(), "topic:uploads", token=token("service_role")).status == 403


def test_a_topics_rule_is_asked_again_after_a_change_of_access(server, sql):
    with subscribe(server, "topic:uploads", token=token(sub="alice")) as stream:
        sql.execute("select headwater.reset('alice'), headwater.publish('uploads', '1')")
        stream.expect("reset")
        assert stream.next() is None


def test_the_apps_own_route_needs_no_token_or_role_and_cannot_be_widened(serve, sql):
    sql.execute(
        "revoke all on documents from authenticated;"
        " alter table documents enable row level security"
    )
    server = serve(app="tests.support.example_app:app", env={"JWT_SECRET": None})
    assert server.get("/shipments/7/live").status == 401
    path = "/shipments/7/live?sub=documents&select=*&shipment_id=eq.8"
    with EventStream(server.port, path, {"Cookie": "user=alice"}) as stream:
        stream.expect("ready")
        sql.execute("insert into documents values (1, 8, 'other'), (2, 7, 'ours')")
        db.publish("uploads", 1, recipient="bob")
        db.publish("uploads", 2, recipient="alice")
        change = stream.expect("change")
        assert (change["sub"], change["new"]) == ("documents", {"id": 2, "name": "ours"})
        assert stream.expect("message")["payload"] == 2
        sql.execute("select headwater.reset('alice'); insert into documents values (3, 7)")
        stream.expect("reset")
        assert stream.next() is None


@pytest.mark.parametrize("headers", [{}, {"Last-Event-ID": "nonsense"}])
@pytest.mark.parametrize("moment", ["after the check", "after the response"])
def test_a_change_of_access_while_a_stream_opens_is_not_missed(configure, sql, headers, moment):
    configure(LIVE_HEARTBEAT_MS=200)
    sql.execute("select headwater.adopt()")
    app = create_app()

    def lose_access(at):
        if at == moment:
            sql.execute("select headwater.reset('alice'); insert into documents values (1)")

    @app.get("/live")
    def route():
        lose_access("after the check")
        response = live.stream(db.table("documents").select("id"), user_id="alice")
        lose_access("after the response")
        return response

    ends_at = time.monotonic() + 10
    with app.test_client().get("/live", headers=headers) as response:
        assert response.mimetype == "text/event-stream"
        for chunk in response.response:
            assert b"event: change" not in chunk
            assert time.monotonic() < ends_at, "the stream goes on"
