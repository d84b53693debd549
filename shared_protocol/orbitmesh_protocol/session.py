"""Gets each request answered, through lost replies, dropped connections and restarts of the server."""

import itertools
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq

from . import codec
from .errors import OrbitmeshError
from .keys import Address, local_address
from .link import Link
from .messages import REPLIES, Hello, Refusal, Refused, ServerInfo

RETRY_S = 0.25
HELLO_IDLE_S = 1.0
HELLO_WAITING_S = 0.2
HELLO_SLOWEST_S = 3.2
SILENCE_S = 20.0
IN_FLIGHT = 16

_PROBLEMS = {
    "no_server": "No backend is running on this machine. Start one with `orbitmesh serve`.",
    "not_listening": "Nothing is listening at {place}. Start `orbitmesh serve` on that machine, and check the "
    "address, the firewall and any SSH tunnel.",
    "wrong_token": "The backend at {place} does not accept this token. Run `orbitmesh address` on that machine "
    "and paste the new line.",
    "other_service": "Another program, not an orbitmesh backend, is using {place}. Check the port against the line "
    "that `orbitmesh address` prints.",
    "lost": "The connection to the backend at {place} was lost. Jobs are kept, and carry on when it is back.",
    "silent": "The backend at {place} has stopped answering. Check the network, or restart it; its jobs are kept.",
}


@dataclass(eq=False)
class Exchange:
    """One request, and its reply once that has come."""

    request: object
    reply: Any = None
    wanted: bool = True


class Session:
    """The connection's state.

    `fault` is None or one of "no_server" (none on this account), "not_listening", "wrong_token", "other_service",
    "version", "lost" and "silent"; `problem` says the same to the user. No fault is final: it keeps trying.
    """

    def __init__(self, address: Address | None, home: Path) -> None:
        self.address = address
        self.server: ServerInfo | None = None
        self.fault: str | None = None
        self.problem = ""
        self._local = address is None
        self._home = home
        self._answered_at: Address | None = None
        self._context = zmq.Context()
        self._link: Link | None = None
        self._ids = itertools.count(1)
        self._unsent: deque[Exchange] = deque()
        self._sent: dict[int, Exchange] = {}
        self._retry_at = self._greeted_at = 0.0
        self._waiting_since: float | None = None
        self._hang_ups = 0

    @property
    def connected(self) -> bool:
        """False with no `fault` means that the first attempt is still under way."""
        return self.server is not None

    def close(self) -> None:
        """Closes the sockets. Jobs go on running on the server."""
        self._hang_up()
        self._context.term()

    def _ask(self, request: object) -> Exchange:
        self._unsent.append(exchange := Exchange(request))
        return exchange

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
        self._link = self.server = self._waiting_since = None
        self._greeted_at = 0.0
        self._hang_ups += 1
        self._resend(list(self._sent))

    def _fail(self, fault: str, problem: str = "") -> None:
        self._hang_up()
        if self._local and fault == "not_listening":
            fault = "no_server"
        elif fault == "other_service" and not problem and self.address == self._answered_at:
            fault = "silent"  # a frozen backend accepts a connection and says nothing, as many other programs do
        self.fault = fault
        self.problem = problem or _PROBLEMS[fault].format(place=self.address and self.address.place)
        foreign = fault in ("wrong_token", "other_service", "version")
        self._retry_at = time.monotonic() + RETRY_S * (8 if foreign else 1)

    def _resend(self, ids: list[int]) -> None:
        lost = [self._sent.pop(request_id) for request_id in reversed(ids)]
        self._unsent.extendleft(exchange for exchange in lost if not isinstance(exchange.request, Hello))

    def _dial(self) -> None:
        if self._local:
            try:
                self.address = local_address(self._home)
            except OrbitmeshError as error:
                return self._fail("wrong_token", str(error))
        if not self.address:
            return self._fail("no_server")
        self._link = Link(self._context, self.address)

    def _receive(self, deadline: float) -> None:
        if not self._link and time.monotonic() >= self._retry_at:
            self._dial()
        if not (link := self._link):
            return
        link.update()
        while link.up and (frame := link.receive()) is not None:
            self._waiting_since = None
            try:
                self._take(codec.request_id(frame), codec.decode(frame, REPLIES))
            except Refused as error:
                if error.code == "version":
                    return self._fail("version", str(error))
                return self._fail("other_service", f"The backend's answer cannot be read. {error}")
            if time.monotonic() > deadline:
                return
        if link.fault:
            self._fail(link.fault)
        elif self._waiting_since and time.monotonic() - self._waiting_since > SILENCE_S:
            self._fail("silent")

    def _take(self, request_id: int, reply: object) -> None:
        if not (exchange := self._sent.pop(request_id, None)):
            return
        # The server answers in order, so earlier requests that are still open have been lost. Unlike a timeout,
        # this never sends a large piece twice merely because the line is slow.
        self._resend([earlier for earlier in self._sent if earlier < request_id])
        exchange.reply = reply
        if isinstance(reply, ServerInfo):
            self.server, self.fault, self.problem = reply, None, ""
            self._answered_at = self.address
        elif isinstance(exchange.request, Hello) and isinstance(reply, Refusal):
            raise Refused(reply.code, reply.text)

    def _send(self, deadline: float) -> None:
        if not (link := self._link) or not link.up:
            return
        while self.server and self._unsent and len(self._sent) < IN_FLIGHT:
            if self._unsent[0].wanted and not self._transmit(link, self._unsent[0]):
                break
            self._unsent.popleft()
            if time.monotonic() > deadline:
                break
        # A greeting refreshes `server`, and its answer shows up whatever was lost before it.
        if time.monotonic() - self._greeted_at > self._greeting_interval():
            self._greeted_at = time.monotonic()
            self._transmit(link, Exchange(Hello()))

    def _greeting_interval(self) -> float:
        """Longer for each greeting that is unanswered, or greetings would fill a slow line."""
        if not self._sent:
            return HELLO_IDLE_S
        unanswered = sum(isinstance(exchange.request, Hello) for exchange in self._sent.values())
        return min(HELLO_WAITING_S * 2**unanswered, HELLO_SLOWEST_S)

    def _transmit(self, link: Link, exchange: Exchange) -> bool:
        request_id = next(self._ids)
        if not link.send(codec.encode(request_id, exchange.request)):
            return False
        self._sent[request_id] = exchange
        self._waiting_since = self._waiting_since or time.monotonic()
        return True

    def idle(self, seconds: float = 0.02) -> None:
        """Blocks until a reply arrives or `seconds` pass. For scripts, between ticks; Blender has its timer."""
        if self._link and self._link.up:
            self._link.socket.poll(int(1000 * seconds))
        else:
            time.sleep(min(seconds, 0.005))
