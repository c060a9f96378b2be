"""Headwater installs as a package, and does its job away from this checkout."""

import ast
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import REPOSITORY
from tests.support.commands import run, serving
from tests.support.server import request
from tests.support.streams import EventStream, stream_path

GIT = ("git", "-C", REPOSITORY)
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
# The build backend and the dependencies are those of the tests' own environment.
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation")
LAYERS = [
    {"auth"},
    {"database"},
    {"query", "migrations"},
    {"rest", "realtime"},
    {"operations", "clients"},
    {"cli", "console", "demo"},
]


class Installation:
    def __init__(self, site, source, files):
        run(*PIP, "install", *OFFLINE, "--no-compile", f"--target={site}", source)
        self.site = site
        self.source_files = set(files.splitlines())

    def run(self, *args):
        return run(self.site / "bin" / "headwater", *args, PYTHONPATH=self.site)

    def serving(self, *args):
        return serving(self.site / "bin" / "headwater", *args, PYTHONPATH=self.site)


@pytest.fixture(scope="module", params=["wheel", "git"])
def headwater(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        run(*PIP, "wheel", *OFFLINE, f"--wheel-dir={folder}", REPOSITORY)
        [source] = folder.glob("*.whl")
        files = run(*GIT, "ls-files", "webapp")
    else:
        source = f"git+{REPOSITORY.as_uri()}"
        files = run(*GIT, "ls-tree", "-r", "--name-only", "HEAD", "webapp")
    return Installation(folder / "site", source, files)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path)


def test_holds_every_file_of_the_package(headwater):
    assert "webapp/clients/headwater.js" in headwater.source_files
    assert [name for name in headwater.source_files if not (headwater.site / name).is_file()] == []


@pytest.mark.usefixtures("empty_folder")
def test_serves_the_demo(headwater):
    with headwater.serving("dev", "--demo") as port:
        path = "/"
        while (page := request(port, "GET", path)).status == 302:
            path = page.headers["Location"]
        assert "Sign in" in page.text
        assert request(port, "GET", "/console").status == 200
        assert "createClient" in request(port, "GET", "/realtime/v1/headwater.js").text


@pytest.mark.usefixtures("empty_folder")
def test_a_new_project_streams_a_change(headwater):
    headwater.run("init")
    Path(headwater.run("migrate", "new", "notes")).write_text("""
        create table notes (id int primary key);
        grant select, insert on notes to authenticated;
        select headwater.watch('notes');
    """)
    user = {"Authorization": f"Bearer {headwater.run('token')}"}

    with headwater.serving("dev") as port, EventStream(port, stream_path("notes"), user) as stream:
        stream.expect("ready")
        assert request(port, "POST", "/rest/v1/notes", user, json={"id": 1}).status == 201
        assert stream.changes(1) == [("INSERT", None, {"id": 1})]


def imports_of(package):
    """The top-level modules that a package imports, and those directly under `webapp`."""
    names = []
    for path in (REPOSITORY / "webapp" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.removeprefix("webapp.").partition(".")[0] for name in names}


def test_imports_point_one_way():
    packages = {path.parent.name for path in REPOSITORY.glob("webapp/*/__init__.py")}
    assert packages == set().union(*LAYERS)
    for height, layer in enumerate(LAYERS):
        for package in layer:
            not_below = set().union(*LAYERS[height:]) - {package}
            assert imports_of(package) & not_below == set(), package


@pytest.mark.parametrize("package", ["auth", "database", "query", "migrations"])
def test_flask_stays_at_the_edge(package):
    assert "flask" not in imports_of(package)
