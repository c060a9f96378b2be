"""Packs this copy of Headwater as a wheel, which a new project carries to wherever it deploys.

Headwater is not on PyPI, where its name may be anyone's. This needs no network and no build tool.
"""

import base64
import hashlib
import io
import re
import tomllib
import zipfile
from dataclasses import dataclass
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent.parent
# A link to the repository's pyproject.toml, and a plain copy in a wheel.
_PYPROJECT = Path(__file__).with_name("distribution.toml")


@dataclass(frozen=True)
class Wheel:
    file_name: str
    content: bytes


def pack() -> Wheel:
    project = _project()
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    # pip skips a wheel whose version it has already, so other code gets another version.
    version = f"{project['version']}+g{hashlib.sha256(_record(files)).hexdigest()[:10]}"
    stem = f"{project['name']}-{version}"
    for name, lines in _metadata(project, version).items():
        files[f"{stem}.dist-info/{name}"] = "".join(f"{line}\n" for line in lines).encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files) + f"{record},,\n".encode()
    return Wheel(f"{stem}-py3-none-any.whl", _zip(files))


def pinned_dependencies() -> list[str]:
    """What Headwater requires, at the versions that it is running with now."""
    requirements = (re.split(r"[<>=!~; ]", each)[0] for each in _project()["dependencies"])
    return [f"{each}=={installed_version(each.partition('[')[0])}" for each in requirements]


def _project() -> dict[str, Any]:
    return dict(tomllib.loads(_PYPROJECT.read_text("utf-8"))["project"])


def _metadata(project: dict[str, Any], version: str) -> dict[str, list[str]]:
    return {
        "METADATA": [
            "Metadata-Version: 2.1",
            f"Name: {project['name']}",
            f"Version: {version}",
            f"Requires-Python: {project['requires-python']}",
            *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
        ],
        "WHEEL": [
            "Wheel-Version: 1.0",
            "Generator: headwater",
            "Root-Is-Purelib: true",
            "Tag: py3-none-any",
        ],
        "entry_points.txt": [
            "[console_scripts]",
            *(f"{name} = {target}" for name, target in project["scripts"].items()),
        ],
    }


def _record(files: dict[str, bytes]) -> bytes:
    def line(name: str, content: bytes) -> str:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        return f"{name},sha256={digest},{len(content)}\n"

    return "".join(line(name, content) for name, content in files.items()).encode()


def _zip(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
