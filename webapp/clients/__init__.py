"""The stream clients: `Subscriber` for Python, and headwater.js for browsers."""

from webapp.clients.subscriber import Event, Subscriber

__all__ = ["Event", "Subscriber"]
