"""The client as a command uses it: it refuses a backend that cannot be reached, then waits through any outage."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self, TypeVar

from orbitmesh_protocol.call import Call, Steps
from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.keys import LOCAL, Address
from orbitmesh_protocol.messages import Job

from ..events import Notice, Report

SHUT_OUT_S = 60.0  # a server that is stalled or restarting can fail a handshake as a wrong token does
LAST_WORD_S = 3.0  # for a request that is not worth waiting out an outage for
ADDRESS_FILE_CHARACTERS = 4096
SHORT_ID = 8
PAGE_JOBS = 100  # more than the server puts on a page, since no interface waits for our ticks

T = TypeVar("T")


class Connection:
    """`address` is an address line, `@FILE` for a file that holds one, or "local". `report` hears of outages."""

    def __init__(self, address: str, report: Report) -> None:
        self.is_local = address == LOCAL
        self.client = Client(None if self.is_local else Address.parse(_address_line(address)))
        self._report = report
        self._fault: str | None = None
        self._fault_at = 0.0

    def __enter__(self) -> Self:
        client = self.client
        try:
            client.tick()
            while not client.server:
                if client.fault:
                    raise OrbitmeshError(client.problem)
                client.idle()
                client.tick()
        except BaseException:
            client.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def poll(self) -> None:
        """Sends what is due and waits a moment for replies. Raises once the token or the protocol has changed."""
        client = self.client
        client.tick()
        client.idle()
        client.tick()
        if client.fault not in (self._fault, "lost"):  # a lost link is mended, or diagnosed, in a moment
            self._fault, self._fault_at = client.fault, time.monotonic()
            self._report(Notice(f"{client.problem} Still trying." if client.fault else "The backend is back."))
        if self._fault in ("wrong_token", "version") and time.monotonic() - self._fault_at > SHUT_OUT_S:
            raise OrbitmeshError(client.problem)

    def wait(self, call: Call[T]) -> T:
        return self.complete(result_of(call))

    def find_job(self, prefix: str) -> Job:
        """The one job whose id starts so."""
        listed = self.wait(self.client.list_jobs(prefix, PAGE_JOBS))
        if len(listed) != 1:
            raise OrbitmeshError(f"{len(listed)} jobs have an id that starts with {prefix!r}. See `orbitmesh jobs`.")
        return listed[0]

    def complete(self, steps: Steps[T]) -> T:
        while True:
            try:
                next(steps)
            except StopIteration as stop:
                return stop.value
            self.poll()


def result_of(call: Call[T]) -> Steps[T]:
    try:
        while not call.done:
            yield
    finally:
        call.abandon()
    return call.result()


def last_words(calls: Iterable[Call]) -> Steps[None]:
    """Gives the calls a few seconds, and ignores how they end."""
    pending, deadline = list(calls), time.monotonic() + LAST_WORD_S
    while not all(call.done for call in pending) and time.monotonic() < deadline:
        yield


def _address_line(address: str) -> str:
    if not address.startswith("@"):
        return address
    try:  # a file keeps the token out of the process list and the shell's history
        with Path(address[1:]).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(ADDRESS_FILE_CHARACTERS)
    except OSError as error:
        raise OrbitmeshError(f"Cannot read the file with the backend's address: {error.strerror}.") from None
