"""The demo on real gunicorn, and a browser to open it with."""

import pytest

from tests.support.browser import browser, page

__all__ = ["browser", "page"]


@pytest.fixture
def serve_demo(serve):
    def serve_demo(workers=1, database_url=None, **env):
        env = {"HEADWATER_DEMO": "1", "HEADWATER_DEV": "1", **env}
        return serve(workers=workers, env=env, database_url=database_url)

    return serve_demo
