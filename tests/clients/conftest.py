"""A watched table, a server behind a proxy, and a page that has loaded the client through it."""

import socket
from contextlib import suppress

import pytest

from tests.support import token
from tests.support.browser import browser, page
from tests.support.proxy import Proxy

__all__ = ["browser", "page"]

# `heard` and `statuses` are by the name of a channel or a live query.
HARNESS = """async ([url, token]) => {
  window.headwater = await import(`${url}/realtime/v1/headwater.js`);
  Object.assign(window, { url, token, heard: {}, statuses: {}, errors: {}, handles: {} });
  window.client = headwater.createClient(url, { token });
  window.noteStatus = (name) => {
    [heard[name], statuses[name]] = [[], []];
    return (status, error) => {
      statuses[name].push(status);
      if (error) errors[name] = { ...error, message: error.message };
    };
  };
  window.hear = (name) => (event) => heard[name].push(event);
  window.listen = (name, options, type = "postgres_changes") =>
    (handles[name] = client.channel(name).on(type, options, hear(name)).on("reset", hear(name)))
      .subscribe(noteStatus(name));
  window.live = (name, table, query) =>
    (handles[name] = client.live(table, query, hear(name), noteStatus(name)));
}"""


class Link(Proxy):
    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def cut(self):
        for each in self._sockets.copy():
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Tab:
    def __init__(self, page):
        self.page = page
        self.run = page.evaluate
        self.requests = []
        page.on("request", lambda request: self.requests.append(request))

    def until(self, condition, argument=None):
        self.page.wait_for_function(condition, arg=argument, polling=20, timeout=30_000)

    def until_status(self, name, status):
        self.until("([name, status]) => statuses[name].at(-1) === status", [name, status])

    def listen(self, name, kind="postgres_changes", **options):
        self.run("(args) => void listen(...args)", [name, options, kind])
        self.until_status(name, "SUBSCRIBED")

    def live(self, name, table, query):
        self.run("(args) => void live(...args)", [name, table, query])
        self.until_status(name, "SUBSCRIBED")

    def heard(self, name, count):
        self.until("([name, count]) => heard[name].length >= count", [name, count])
        return self.run("(name) => heard[name]", name)

    def new_ids(self, name, count):
        return [change["new"]["id"] for change in self.heard(name, count)]

    def count_requests(self, path):
        return sum(path in request.url for request in self.requests)


@pytest.fixture
def documents(sql, installed):
    sql.execute("""
        create table documents (id int primary key, shipment_id int, name text);
        grant select on documents to authenticated, service_role;
        select headwater.watch('documents')""")


@pytest.fixture
def add(sql):
    def add(*ids, shipment=1):
        for id in ids:
            sql.execute("insert into documents values (%s, %s, %s)", [id, shipment, f"doc {id}"])

    return add


@pytest.fixture
def heartbeat_ms():
    return 15_000


@pytest.fixture
def server(serve, documents, heartbeat_ms):
    return serve(app="tests.support.example_app:app", env={"LIVE_HEARTBEAT_MS": heartbeat_ms})


@pytest.fixture
def link(server):
    with Link(server.port) as link:
        yield link


@pytest.fixture
def tab(page, server, link):
    """The proxy has another port than the page, so all that the client does is cross-origin."""
    page.goto(f"{server.url}/healthz")
    page.evaluate(HARNESS, [link.url, token(sub="alice")])
    return Tab(page)
