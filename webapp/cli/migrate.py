"""`headwater migrate`: bring the database up to date without starting the server."""

import logging

import click

from webapp import migrations
from webapp.settings import current_settings


@click.group(invoke_without_command=True)
@click.pass_context
def migrate(context: click.Context) -> None:
    """Apply pending migrations."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if context.invoked_subcommand is None:
        migrations.migrate(current_settings())
