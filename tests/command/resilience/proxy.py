"""A faulty network: a TCP proxy on loopback, in front of one scratch server."""

import socket
import threading
import time
from contextlib import suppress


class Link:
    """One connection through the proxy."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        # By the socket that the bytes are read from.
        self.flowing = {client: threading.Event(), server: threading.Event()}
        # Whether one side's end is passed on to the other.
        self.passes_ends = True

    def freeze(self):
        """Nothing moves any more, and neither side learns of it, or of the other's end."""
        for flowing in self.flowing.values():
            flowing.clear()

    def freeze_towards_client(self):
        self.flowing[self.server].clear()

    def freeze_towards_server(self):
        self.flowing[self.client].clear()

    def cut(self):
        shut(self.client, socket.SHUT_RDWR)
        shut(self.server, socket.SHUT_RDWR)

    def close_towards_client(self):
        """The client reads EOF, while the server's session stays."""
        self.passes_ends = False
        shut(self.client, socket.SHUT_WR)

    def close_towards_server(self):
        """The server reads EOF, while the client hears nothing."""
        self.passes_ends = False
        self.freeze_towards_client()
        shut(self.server, socket.SHUT_WR)


class Proxy:
    def __init__(self, server):
        self._socket_path = str(server.folder / f".s.PGSQL.{server.port}")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = port = self._listener.getsockname()[1]
        self.dsn = f"host=127.0.0.1 port={port} user={server.user} dbname=postgres sslmode=disable"
        self.links = []
        self.freezes_new_links = False
        self.bytes_per_second = None
        # A fault, and the count of bytes after which it is applied to every link.
        self._armed, self._forwarded = None, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def inject(self, fault):
        """Applies a method of `Link`, by name, to the connections that there are now."""
        for link in list(self.links):
            getattr(link, fault)()

    def inject_after(self, count, fault):
        """The same, once this many more bytes have gone through."""
        self._armed = (fault, self._forwarded + count)

    @property
    def has_injected(self):
        return self._armed is None

    def close(self):
        shut(self._listener, socket.SHUT_RDWR)
        self._listener.close()
        for link in self.links:
            link.cut()
            for end, flowing in link.flowing.items():
                flowing.set()
                end.close()

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server = socket.socket(socket.AF_UNIX)
            try:
                server.connect(self._socket_path)
            except OSError:
                client.close()
                server.close()
                continue
            link = Link(client, server)
            for start, end in ((client, server), (server, client)):
                if not self.freezes_new_links:
                    link.flowing[start].set()
                threading.Thread(target=self._forward, args=(link, start, end), daemon=True).start()
            self.links.append(link)

    def _forward(self, link, start, end):
        with suppress(OSError):
            while data := start.recv(16384):
                link.flowing[start].wait()
                end.sendall(data)
                self._forwarded += len(data)
                if (armed := self._armed) and self._forwarded >= armed[1]:
                    self._armed = None
                    self.inject(armed[0])
                if rate := self.bytes_per_second:
                    time.sleep(len(data) / rate)
        link.flowing[start].wait()
        if link.passes_ends:
            shut(end, socket.SHUT_WR)


def shut(end, how):
    with suppress(OSError):
        end.shutdown(how)
