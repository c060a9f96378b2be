"""What must begin and end with every request, whichever route serves it."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wsgi import ClosingIterator

from webapp.database import process


class RequestScope:
    """WSGI middleware, because a streamed body runs after all of Flask's own hooks."""

    def __init__(self, app: WSGIApplication) -> None:
        self._app = app

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if process.is_in_block():  # A test that calls the app from inside its own transaction.
            return self._app(environ, start_response)
        try:
            body = self._app(environ, start_response)
        except BaseException:
            _end_abandoned_block()
            raise
        if type(body) is environ.get("wsgi.file_wrapper"):  # Wrapped, it would lose sendfile().
            _end_abandoned_block()
            return body
        return ClosingIterator(body, _end_abandoned_block)


def _end_abandoned_block() -> None:
    if process.is_in_block():
        process.current_pool().end_abandoned_block()
