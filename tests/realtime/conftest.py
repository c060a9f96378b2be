from itertools import count

import pytest

from tests.support import token
from tests.support.streams import subscribe

APP = "tests.support.example_app:app"


@pytest.fixture
def documents(sql, installed):
    """A watched table that any signed-in user may read."""
    sql.execute("""
        create table documents (id int primary key, shipment_id int, name text);
        grant select on documents to authenticated;
        select headwater.watch('documents')""")


@pytest.fixture
def server(serve, installed):
    return serve(app=APP)


class Watcher:
    """A stream that can tell when it has had everything, and so also that it got nothing."""

    marks = count()

    def __init__(self, stream, sql):
        self.stream, self.sql = stream, sql

    def events(self):
        """All that has been sent for the commits so far."""
        mark = next(self.marks)
        self.sql.execute("insert into marks values (%s)", [mark])
        events = []
        while True:
            event = self.stream.next()
            assert event, f"the stream ended after {events}"
            if event.data.get("sub") != "marks":
                events.append(event)
            elif event["new"]["id"] == mark:
                return events

    def seen(self):
        """The same in short: (old, new) for a row, or else the kind of event."""
        return [
            (each["old"], each["new"])
            if each.name == "change" and each["type"] != "TRUNCATE"
            else each.data.get("type", each.name)
            for each in self.events()
        ]


@pytest.fixture
def watch(server, sql):
    """`watch(*subs, user=...)` opens a Watcher."""
    sql.execute("""
        create table marks (id int primary key);
        grant select on marks to public;
        select headwater.watch('marks')""")
    streams = []

    def watch(*subs, user="alice", last_id=None, **claims):
        bearer = token(**{"sub": user, **claims})
        streams.append(subscribe(server, *subs, "marks", token=bearer, last_id=last_id))
        return Watcher(streams[-1], sql)

    yield watch
    for stream in streams:
        stream.close()
