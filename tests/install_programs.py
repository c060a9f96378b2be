"""Install the system programs that the tests need. `./run test` runs this before pytest."""

import shutil
import sys

from webapp import system_packages
from webapp.database import programs
from webapp.errors import SetupError

# Debian package -> how to tell that its programs are here already.
PACKAGES = {
    "postgresql": programs.find,
    "chromium": lambda: shutil.which("chromium"),
}

if __name__ == "__main__":
    if missing := [package for package, is_present in PACKAGES.items() if not is_present()]:
        try:
            system_packages.install(missing)
        except SetupError as error:
            sys.exit(f"Error: {error}")
