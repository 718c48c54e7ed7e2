"""A loopback TCP proxy in front of a test's PostgreSQL server, which fails as networks do."""

import ctypes
import re
import socket
import struct
import threading
from contextlib import contextmanager, suppress

from sqlalchemy import make_url

# The protocol's CommandComplete, then ReadyForQuery outside a transaction: a COMMIT has succeeded,
# or a statement that is a transaction of its own.
_COMMIT_ANSWER = re.compile(
    rb"C\0\0\0.(COMMIT|SELECT|INSERT|UPDATE|DELETE)[ \d]*\0.*Z\0\0\0\x05I\Z", re.DOTALL
)
_SYNC = b"S\0\0\0\x04"
_SO_ATTACH_FILTER = 26


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.swallowing = False

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, direct_url):
        url = make_url(direct_url)
        self._server = (url.host, url.port or 5432)
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        url = url.update_query_dict({"sslmode": "disable"})  # The proxy reads the server's answers.
        self.url = url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
        self._lock = threading.RLock()
        self._links = []
        self._passable = threading.Event()
        self._passable.set()
        self._at_commit, self._holding = None, b""
        self.commit_answer_lost = threading.Event()
        self._before_sync = None
        self.sync_lost = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self):
        """Close every connection, at both ends."""
        with self._lock:
            links, self._links = self._links, []
        for link in links:
            link.cut()

    def redirect(self, port):
        """Lead new connections to another server on loopback. Open ones stay where they are."""
        self._server = ("127.0.0.1", port)

    def black_hole(self):
        """Open connections carry nothing any more, not even a close. New ones hang."""
        with self._lock:
            self._passable.clear()
            for link in self._links:
                link.swallowing = True

    def partition(self):
        """A black hole in which not even the server's keepalives get an answer. Linux only."""
        drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))  # BPF's "ret #0"
        program = struct.pack("HP", 1, ctypes.addressof(drop_all))
        with self._lock:
            self.black_hole()
            for link in self._links:
                with suppress(OSError):  # It has been closed.
                    link.server.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)

    def heal(self):
        """Let new connections through. Those in the black hole stay dead, and nobody is told."""
        self._passable.set()

    def at_next_commit(self, fault, holding=b""):
        """The server commits, its answer is lost, and `fault` is called."""
        self._holding = holding
        self.commit_answer_lost.clear()
        self._at_commit = fault

    def black_hole_before_sync(self, holding):
        """The server runs the next statement with these bytes, and never hears that it is over."""
        self.sync_lost.clear()
        self._before_sync = holding

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.heal()
        self.drop()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        self._passable.wait()
        address = self._server
        with suppress(OSError), client, socket.create_connection(address) as server:
            link = _Link(client, server)
            with self._lock:
                link.swallowing = not self._passable.is_set()
                self._links.append(link)
            asking = threading.Thread(target=self._pump, args=(link, client, server), daemon=True)
            asking.start()
            self._pump(link, server, client)
            asking.join()

    def _pump(self, link, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if link.swallowing:
                    continue
                if source is link.client and self._loses_sync(data):
                    target.sendall(data.removesuffix(_SYNC))
                    self.sync_lost.set()
                elif source is link.client or not self._loses(data):
                    target.sendall(data)
        if not link.swallowing:
            link.cut()

    def _loses_sync(self, request):
        with self._lock:
            armed = self._before_sync is not None and self._before_sync in request
            if not armed or not request.endswith(_SYNC):
                return False
            self._before_sync = None
            self.black_hole()
            return True

    def _loses(self, answer):
        with self._lock:
            armed = self._at_commit is not None and self._holding in answer
            if not armed or not _COMMIT_ANSWER.search(answer):
                return False
            fault, self._at_commit = self._at_commit, None
            fault()
            self.commit_answer_lost.set()
            return True


@contextmanager
def proxy(direct_url):
    running = Proxy(direct_url)
    try:
        yield running
    finally:
        running.close()
