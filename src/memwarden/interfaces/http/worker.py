"""One of a service's worker processes. It has no port: its supervisor hands it connections over a channel."""

from __future__ import annotations

import asyncio
import ctypes
import logging
import socket
from types import FrameType

from memwarden.interfaces.http.server import CheckedServer
from memwarden.interfaces.http.service import Service
from memwarden.operations.admin.metrics import note_cache_size

log = logging.getLogger("memwarden")


class Pulse(ctypes.Structure):
    """What a worker tells its supervisor ten times a second, in memory that they share."""

    _fields_ = (("beats", ctypes.c_int64), ("closed_connections", ctypes.c_int64))


class WorkerServer(CheckedServer):
    """It drains at a signal, and at the end of its channel, which also comes when the supervisor is killed."""

    def __init__(self, service: Service, channel: socket.socket, pulse: Pulse) -> None:
        super().__init__(service)
        self._channel, self._pulse = channel, pulse
        self._received = 0
        self._opening: set[asyncio.Task[None]] = set()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Ctrl-C reaches a worker beside its supervisor's request to stop, and is no second request."""
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._channel.setblocking(False)
        asyncio.get_running_loop().add_reader(self._channel, self._receive)

    async def on_tick(self, counter: int) -> bool:
        self._pulse.closed_connections = self._received - len(self._opening) - len(self.server_state.connections)
        self._pulse.beats += 1
        note_cache_size(self.service.runtime)
        if self._pulse.beats == 1:
            self._channel.send(b"\n")  # it is ready
        return await super().on_tick(counter)

    def _receive(self) -> None:
        while True:
            try:
                message, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
            except BlockingIOError:
                return
            except ConnectionError:
                message = b""
            if not message:
                asyncio.get_running_loop().remove_reader(self._channel)
                self.should_exit = True
                return
            self._received += 1
            if not descriptors:
                log.error("A connection was dropped, because the worker has too many open files. Raise `ulimit -n`.")
                continue
            self._opening.add(task := asyncio.create_task(self._open(socket.socket(fileno=descriptors[0]))))
            task.add_done_callback(self._opening.discard)

    async def _open(self, connection: socket.socket) -> None:
        def protocol() -> asyncio.Protocol:
            shared = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
            return self.config.http_protocol_class(**shared)

        try:
            connection.set_inheritable(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await asyncio.get_running_loop().connect_accepted_socket(protocol, connection, ssl=self.config.ssl)
        except OSError:  # the caller has left or failed the TLS handshake, and nobody is there to tell
            connection.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._channel.shutdown(socket.SHUT_RD)  # the supervisor turns to the other workers
        self._receive()
        await asyncio.sleep(0.1)  # for the requests on the connections that were just handed over
        for handshake in self._opening:
            handshake.cancel()
        await super().shutdown()
