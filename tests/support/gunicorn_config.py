"""The repository's gunicorn.conf.py, plus a file for each worker that has loaded the app."""

import runpy
from pathlib import Path

_config = runpy.run_path(str(Path(__file__).parents[2] / "gunicorn.conf.py"))
globals().update({name: value for name, value in _config.items() if not name.startswith("_")})


def post_worker_init(worker):
    if hook := _config.get("post_worker_init"):
        hook(worker)
    Path(f"{worker.pid}.worker").touch()
