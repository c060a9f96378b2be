"""The separately versioned sequences of migrations, in the order in which they are applied."""

from dataclasses import dataclass
from pathlib import Path

from webapp.errors import SetupError
from webapp.settings import Settings

_PACKAGE = Path(__file__).parent.parent


@dataclass(frozen=True)
class Track:
    folder: Path
    history_table: str


def tracks(settings: Settings) -> list[Track]:
    folder = Path(settings.migrations_dir)
    if settings.migrations_dir != Settings.migrations_dir and not folder.is_dir():
        raise SetupError(
            f"MIGRATIONS_DIR={folder} is not a folder: create it, or correct the path."
        )
    core = Track(_PACKAGE / "schema", "core_migrations")
    demo = Track(_PACKAGE / "demo" / "migrations", "demo_migrations")
    user = Track(folder, "migrations")
    return [core, demo, user] if settings.headwater_demo else [core, user]
