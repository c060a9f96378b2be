"""A strict, plain reader of Server-Sent Events, independent of the clients that Headwater ships."""

import http.client
import json
import socket
import time
from dataclasses import dataclass
from urllib.parse import urlencode

from tests.support.helpers import token as make_token


@dataclass
class Event:
    name: str
    id: str | None
    data: object

    def __getitem__(self, key):
        return self.data[key]


def stream_path(*subs, **more):
    return "/realtime/v1/stream?" + urlencode([*(("sub", sub) for sub in subs), *more.items()])


class EventStream:
    def __init__(self, port, path, headers=None, *, body=None, connection=None, timeout=10):
        self.connection = connection or http.client.HTTPConnection(
            "127.0.0.1", port, timeout=timeout
        )
        self.connection.request("POST" if body else "GET", path, body, headers or {})
        self.socket = self.connection.sock
        self.response = self.connection.getresponse()
        self.status, self.headers = self.response.status, self.response.headers
        self.timeout = timeout
        self.last_id = (headers or {}).get("Last-Event-ID")
        self.retry = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.response.close()
        self.connection.close()

    def cut(self):
        """End the connection from another thread than the reader's."""
        self.socket.shutdown(socket.SHUT_RDWR)

    def error(self):
        with self:
            return json.loads(self.response.read())

    def next(self, *, heartbeats=False):
        """The next event, or None once the server has ended the stream."""
        fields, deadline = {}, time.monotonic() + self.timeout
        while (line := self.response.readline()).endswith(b"\n"):
            if time.monotonic() > deadline:
                raise TimeoutError("nothing came but heartbeats")
            if line != b"\n":
                name, _, value = line.decode().removesuffix("\n").partition(": ")
                assert name not in fields
                fields[name] = value
                continue
            self.last_id = fields.get("id", self.last_id)
            self.retry = fields.get("retry", self.retry)
            if "event" in fields and (heartbeats or fields["event"] != "heartbeat"):
                return Event(fields["event"], fields.get("id"), json.loads(fields["data"]))
            fields = {}
        return None

    def expect(self, name):
        __tracebackhide__ = True
        assert self.status == 200, self.error()
        event = self.next()
        assert event is not None, "the stream ended"
        assert event.name == name, event
        return event

    def changes(self, count):
        """The next changes, each as (type, old, new)."""
        events = [self.expect("change") for _ in range(count)]
        return [(event["type"], event["old"], event["new"]) for event in events]


def ids(stream, count):
    return [new["id"] for _, _, new in stream.changes(count)]


def request_stream(server, *subs, token=None, last_id=None, **options):
    headers = {"Authorization": f"Bearer {token or make_token()}"}
    if last_id:
        headers["Last-Event-ID"] = last_id
    return EventStream(server.port, stream_path(*subs), headers, **options)


def subscribe(server, *subs, **options):
    """Open a stream and wait until it is ready."""
    stream = request_stream(server, *subs, **options)
    stream.expect("ready")
    return stream
