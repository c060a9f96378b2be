"""Commands, run in the working directory as a user would run them."""

import subprocess
from contextlib import contextmanager

from tests.support.helpers import clean_environment, free_port, wait_until
from tests.support.server import request


def run(*command, **env):
    return subprocess.check_output(command, env=clean_environment(**env), text=True).strip()


@contextmanager
def serving(*command, **env):
    """Run a server until the block ends, and give its port once it is ready."""
    port = free_port()
    process = subprocess.Popen(command, env=clean_environment(PORT=port, WEB_CONCURRENCY=1, **env))

    def is_ready():
        assert process.poll() is None
        try:
            return request(port, "GET", "/readyz").status == 200
        except ConnectionError:
            return False

    try:
        wait_until(is_ready, 90)
        yield port
        assert process.poll() is None
    finally:
        process.terminate()
        process.wait(40)
