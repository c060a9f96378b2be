from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import token
from webapp import create_app


@pytest.fixture(autouse=True)
def shipping(sql, installed, configure):
    sql.execute(Path(__file__).with_name("schema.sql").read_text())


@pytest.fixture
def api():
    """Send a request to the app in this process, by default as a role that skips policies."""
    client = create_app().test_client()

    def api(request, json=None, *, user=None, prefer=None, headers=None, **options):
        method, _, path = request.partition(" ")
        bearer = token(sub=user) if user else token("service_role")
        headers = {"Authorization": f"Bearer {bearer}", "Prefer": prefer, **(headers or {})}
        path = path if path.startswith("/") else f"/rest/v1/{path}"
        return client.open(
            quote(path, safe="/?&=%+"),
            method=method,
            headers={name: value for name, value in headers.items() if value is not None},
            buffered=True,
            **(options if json is None else {"json": json, **options}),
        )

    return api
