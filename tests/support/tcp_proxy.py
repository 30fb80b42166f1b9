"""A proxy that simulates network faults."""

import socket
import threading
from contextlib import contextmanager, suppress

import sqlalchemy as sql


class TcpProxy:
    """A loopback proxy to the test's PostgreSQL server, whose connections can be dropped."""

    def __init__(self, url):
        self._target = sql.make_url(url)
        self._sockets = []
        self._is_accepting = True
        self._forwarding_event = threading.Event()
        self._forwarding_event.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        proxy_url = self._target.set(host="127.0.0.1", port=self._listener.getsockname()[1])
        self.url = proxy_url.render_as_string(hide_password=False)
        threading.Thread(target=self._accept_connections, daemon=True).start()

    @contextmanager
    def simulate_outage(self):
        self._is_accepting = False
        self.drop_connections()
        yield
        self._is_accepting = True

    @contextmanager
    def simulate_freeze(self):
        """Accept connections and data, but forward nothing."""
        self._forwarding_event.clear()
        yield
        self._forwarding_event.set()

    def drop_connections(self):
        for open_socket in self._sockets:
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self.simulate_outage(), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._listener.accept()
                if not self._is_accepting:
                    client_socket.close()
                    continue
                server_socket = socket.create_connection((self._target.host, self._target.port or 5432))
                self._sockets += [client_socket, server_socket]
                for direction in ((client_socket, server_socket), (server_socket, client_socket)):
                    threading.Thread(target=self._forward_bytes, args=direction, daemon=True).start()

    def _forward_bytes(self, source, destination):
        with suppress(OSError), source:
            while data := source.recv(65536):
                self._forwarding_event.wait()
                destination.sendall(data)
