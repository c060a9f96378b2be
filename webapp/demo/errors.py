"""The error that the demo shows as a page."""


class Unavailable(Exception):
    """The demo cannot show what was asked for: why not, and what to do about it."""

    def __init__(self, status: int, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.status = status
        self.cause = cause
        self.fix = fix
