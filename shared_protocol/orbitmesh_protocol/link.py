"""One encrypted connection to one address, and the diagnosis when it cannot be made. Nothing here blocks."""

import struct
import time

import zmq

from .codec import SOCKET_BYTES
from .keys import Address, key_pair

HANDSHAKE_S = 3.0
CONNECT_S = 5.0

_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
_WATCHED = _FAILED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
# What a ZeroMQ 3.1 peer that uses CURVE says first, before any key is involved.
_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x01CURVE").ljust(64, b"\0")
_MECHANISM = slice(12, 17)


class Link:
    """Ends for good at its first `fault`: "not_listening", "wrong_token", "other_service" or "lost"."""

    def __init__(self, context: zmq.Context, address: Address) -> None:
        self.address = address
        self.up = False
        self.fault: str | None = None
        self._context = context
        self._deadline = time.monotonic() + CONNECT_S + HANDSHAKE_S
        self._probe: zmq.Socket | None = None
        self._heard: bytes | None = None
        self.socket = self._open(zmq.DEALER)
        self.socket.maxmsgsize = SOCKET_BYTES
        self.socket.handshake_ivl = int(1000 * HANDSHAKE_S)
        self.socket.curve_serverkey = key_pair(address.token, "server")[0]
        self.socket.curve_publickey, self.socket.curve_secretkey = key_pair(address.token, "client")
        # The default monitor address repeats when a descriptor is reused, before ZeroMQ has released it.
        self._monitor = self.socket.get_monitor_socket(_WATCHED, f"inproc://monitor-{id(self)}-{self._deadline}")
        self.socket.connect(f"tcp://{address.place}")

    def _open(self, kind: int) -> zmq.Socket:
        socket = self._context.socket(kind)
        socket.linger = 0
        socket.ipv6 = ":" in self.address.host
        socket.connect_timeout = int(1000 * CONNECT_S)
        socket.reconnect_ivl = 60_000  # the client makes a new Link instead
        return socket

    def update(self) -> None:
        while not self.fault and not self._probe and self._monitor.poll(0):
            (event,) = struct.unpack_from("=H", self._monitor.recv_multipart()[0])
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.up = True
            elif self.up:
                self.fault = "lost"
            elif event == zmq.EVENT_CLOSED:
                self.fault = "not_listening"
            else:
                self._probe = self._open(zmq.STREAM)
                self._probe.connect(f"tcp://{self.address.place}")
                self._deadline = time.monotonic() + HANDSHAKE_S / 2
        if self._probe and not self.fault:
            self._read_greeting(self._probe)
        if not self.up and not self.fault and time.monotonic() > self._deadline:
            self.fault = "not_listening" if self._heard is None else "other_service"

    def _read_greeting(self, probe: zmq.Socket) -> None:
        """A wrong token and a foreign program fail the handshake alike; only the clear-text greeting differs."""
        while not self.fault and probe.poll(0):
            peer, data = probe.recv_multipart()
            if self._heard is None:
                self._heard, self._deadline = b"", time.monotonic() + HANDSHAKE_S / 2
                try:
                    probe.send_multipart([peer, _GREETING], zmq.NOBLOCK)
                except zmq.ZMQError:
                    continue  # it has hung up already, which the next message says
            elif not data:
                # An SSH tunnel with nothing at its far end accepts, and hangs up without a word.
                self.fault = "other_service" if self._heard else "not_listening"
            else:
                self._heard += data
                if len(self._heard) >= _MECHANISM.stop:
                    self.fault = "wrong_token" if self._heard[_MECHANISM] == b"CURVE" else "other_service"

    def send(self, frame: bytes) -> bool:
        try:
            self.socket.send(frame, zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def receive(self) -> bytes | None:
        try:
            return self.socket.recv(zmq.NOBLOCK)
        except zmq.Again:
            return None

    def close(self) -> None:
        self.socket.disable_monitor()  # closing a live monitor can freeze the whole context
        for socket in (self._monitor, self._probe, self.socket):
            if socket:
                socket.close(0)
