"""Many Server-Sent Events clients in one thread, light enough to share the machine."""

import re
import resource
import selectors
import socket
import time

# Rows carry the time of their insert, in microseconds.
_SENT_AT = re.compile(rb'"at": ?(\d{16})')


class Audience:
    def __init__(self):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
        self._selector = selectors.DefaultSelector()
        self.messages = 0
        self.latencies_ms = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()
        self._selector.close()

    def join(self, port, requests, *, until=b"event: ready", at_once=200):
        """Open a stream for each (path, headers), and wait until each has been sent `until`."""
        for first in range(0, len(requests), at_once):
            clients = [_request(port, *each) for each in requests[first : first + at_once]]
            for client in clients:
                received = b""
                while until not in received:
                    received = received[-200:] + (data := client.recv(1 << 16))
                    is_refusal = received.startswith(b"HTTP/") and received[9:12] != b"200"
                    assert data and not is_refusal, received  # noqa: PT018
                client.setblocking(False)
                self._selector.register(client, selectors.EVENT_READ, [b""])

    def listen(self, seconds, *, expected=None):
        """Count messages for so long, or until there are `expected`."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and self.messages != expected:
            for key, _ in self._selector.select(left):
                data = key.fileobj.recv(1 << 18)
                assert data, "a stream ended"
                whole, _, key.data[0] = (key.data[0] + data).rpartition(b"\n")
                assert b"event: reset" not in whole
                if times := _SENT_AT.findall(whole):
                    now = time.time() * 1000
                    self.messages += len(times)
                    # Every tenth is enough for percentiles, counted across reads so as not to
                    # favour the first of each.
                    sample = times[self.messages % 10 :: 10] if self.messages > 10_000 else times
                    self.latencies_ms += [now - int(sent) / 1000 for sent in sample]


def _request(port, path, headers):
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    headers = {"Host": "localhost", "Accept": "text/event-stream", **headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    client.sendall(f"GET {path} HTTP/1.1\r\n{lines}\r\n".encode())
    return client
