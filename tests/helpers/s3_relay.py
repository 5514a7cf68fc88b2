"""A TCP relay in front of the S3 server, which observes each request and can simulate an outage."""

import re
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from threading import Thread
from urllib.parse import unquote, urlsplit

import psutil

_REQUEST_LINE = re.compile(rb"([A-Z]+ /\S*) HTTP/1\.1\r\n")


@dataclass(frozen=True)
class Request:
    line: str
    """The method and the path."""
    connection: socket.socket

    def get_sender(self):
        """Return the process that sent this request."""
        addresses = (self.connection.getpeername(), self.connection.getsockname())
        [pid] = {
            connection.pid
            for connection in psutil.net_connections("tcp")
            if (connection.laddr, connection.raddr) == addresses
        }
        return psutil.Process(pid)


class S3Relay:
    def __init__(self, endpoint):
        self._server = ("127.0.0.1", urlsplit(endpoint).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._reconnect_time = 0
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.request_lines, self.dropped_count = [], 0
        self.on_request = None
        """Called before a request is forwarded. If it returns true, the request is dropped."""
        Thread(target=self._accept_connections, daemon=True).start()

    def disconnect(self, seconds):
        self._reconnect_time = time.monotonic() + seconds

    def close(self):
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                Thread(target=self._serve_client, args=self._listener.accept()[:1], daemon=True).start()

    def _serve_client(self, client):
        with client, socket.create_connection(self._server) as server:
            response_thread = Thread(target=self._forward_bytes, args=(server, client, False), daemon=True)
            response_thread.start()
            self._forward_bytes(client, server, True)
            response_thread.join()

    def _forward_bytes(self, source, target, is_client):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (chunk := source.recv(1 << 16)) and not self._should_drop(chunk, is_client and source):
                target.sendall(chunk)
        for endpoint in (source, target):
            with suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)

    def _should_drop(self, chunk, client):
        if time.monotonic() < self._reconnect_time:
            self.dropped_count += 1
            return True
        if client and (match := _REQUEST_LINE.match(chunk)):
            self.request_lines.append(line := unquote(match[1].decode()))
            return self.on_request and self.on_request(Request(line, client))
        return False
