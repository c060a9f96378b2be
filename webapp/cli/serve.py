"""`headwater serve`: run gunicorn for production."""

import os

import click

from webapp.cli.gunicorn_command import gunicorn_command


# With only a long option of its own, click leaves short ones such as `-w4` whole.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("gunicorn_options", nargs=-1, type=click.UNPROCESSED)
def serve(gunicorn_options: tuple[str, ...]) -> None:
    """Migrate, then serve DATABASE_URL with gunicorn, which gets any options given."""
    command = gunicorn_command(*gunicorn_options)
    os.execv(command[0], command)  # In this process, so that the host's signals reach gunicorn.
