"""The command that starts gunicorn, with the package's own files where a folder lacks them."""

import sys
from pathlib import Path

# The gunicorn.conf.py in there is a link to the repository's, and a plain copy in a wheel.
TEMPLATES = Path(__file__).with_name("templates")


def gunicorn_command(*options: str) -> list[str]:
    command = [sys.executable, "-m", "gunicorn"]
    if not Path("gunicorn.conf.py").exists():
        command.append(f"--config={TEMPLATES / 'gunicorn.conf.py'}")
        # The packaged wsgi.py would come first on the path, and hide one in that other folder.
        has_other_folder = any(option.startswith("--chdir") for option in options)
        if not (Path("wsgi.py").exists() or has_other_folder):
            command.append(f"--pythonpath={TEMPLATES}")
    return [*command, *options]
