"""The server's one socket, which only holders of the token can reach."""

import logging
import secrets
import socket
import time
from collections.abc import Callable

import zmq
from zmq.utils import z85

from orbitmesh_protocol import codec
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.keys import join_host_port, key_pair
from orbitmesh_protocol.messages import Refusal

TURN_S = 0.02  # the longest that a stream of requests keeps the workers' messages waiting
QUEUED_FRAMES = 64  # each way, for each client

log = logging.getLogger(__name__)


class Endpoint:
    def __init__(self, host: str, port: int, token: str) -> None:
        self.token = token
        self._client_key = z85.decode(key_pair(token, "client")[0])
        self._context = zmq.Context()
        # CURVE alone admits anyone who knows the server's public key. ZeroMQ asks this socket whom to let in.
        self._authenticator = self._context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        self._router = self._context.socket(zmq.ROUTER)
        self._router.curve_server = True
        self._router.curve_secretkey = key_pair(token, "server")[1]
        self._router.zap_domain = b"orbitmesh"
        self._router.maxmsgsize = codec.SOCKET_BYTES
        self._router.hwm = QUEUED_FRAMES
        self._router.tcp_keepalive = 1
        self._router.ipv6 = ":" in host
        try:
            self.host = host if ":" in host else socket.gethostbyname(host)
            self._router.bind(f"tcp://{join_host_port(self.host, port)}")
        except (OSError, zmq.ZMQError) as error:
            self.close()
            raise OrbitmeshError(
                f"Cannot listen at {join_host_port(host, port)}: {error.strerror}. Give another place with --listen."
            ) from None
        self.port = int(self._router.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        self._poller = zmq.Poller()
        self._poller.register(self._router, zmq.POLLIN)
        self._poller.register(self._authenticator, zmq.POLLIN)

    def close(self) -> None:
        self._context.destroy(linger=200)  # long enough for the reply to a Stop

    def serve(self, answer: Callable[[bytes], bytes], wait_s: float) -> None:
        """Waits up to `wait_s` for requests, and answers those that have come, in order."""
        ready = dict(self._poller.poll(int(1000 * wait_s)))
        until = time.monotonic() + TURN_S
        while ready:
            if self._authenticator in ready:
                self._authenticate()
            if self._router in ready:
                client, frame, *more = self._router.recv_multipart()
                refusal = Refusal("malformed", "A message is one frame.")
                reply = codec.encode(codec.request_id(frame), refusal) if more else answer(frame)
                self._router.send_multipart([client, reply])  # dropped, never waited on, if the client is gone or full
            ready = dict(self._poller.poll(0)) if time.monotonic() < until else {}

    def _authenticate(self) -> None:
        version, request_id, _, peer, _, mechanism, *keys = self._authenticator.recv_multipart()
        allowed = mechanism == b"CURVE" and secrets.compare_digest(b"".join(keys), self._client_key)
        if not allowed:
            log.warning("Refused a client at %r", peer.decode(errors="replace"))
        self._authenticator.send_multipart([version, request_id, b"200" if allowed else b"400", b"", b"", b""])
