"""The demo on real gunicorn or in this process, and a browser to open it with."""

import psycopg
import pytest

from tests.demo.visitor import Visitor
from tests.support import OWNER
from tests.support.browser import browser, page
from webapp import create_app, current_settings
from webapp.demo.documents import worker
from webapp.migrations import migrate

__all__ = ["browser", "page"]


@pytest.fixture(scope="session", autouse=True)
def demo_role(cluster):
    """The tests' owner may not make roles, so an administrator has."""
    with psycopg.connect(cluster.url()) as superuser:
        if superuser.execute("select to_regrole('headwater_demo')").fetchone() == (None,):
            superuser.execute(f"create role headwater_demo role {OWNER}")


@pytest.fixture
def serve_demo(serve):
    def serve_demo(**options):
        return serve(env={"HEADWATER_DEMO": "1", "HEADWATER_DEV": "1"}, **options)

    return serve_demo


@pytest.fixture
def app(configure, monkeypatch):
    """In this process, with no worker thread: one would outlive the test's database."""
    monkeypatch.setattr(worker, "_work", lambda: None)
    configure(HEADWATER_DEMO=1, HEADWATER_DEV=1)
    migrate(current_settings())
    return create_app()


@pytest.fixture
def officer(app):
    return Visitor(app, "officer")


@pytest.fixture
def outsider(app):
    return Visitor(app, "outsider")
