"""`orbitmesh serve`: one thread that answers clients and tends the workers, and never waits for either."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.keys import LocalServer, default_home, join_host_port, make_token, read_token, split_host_port
from orbitmesh_protocol.messages import Limits, Weights
from orbitmesh_protocol.options import MODELS

from ..runtime import weights
from .desk import Desk
from .limits import LIMITS
from .listener import Listener
from .pool import Pool
from .store import Store
from .uploads import Uploads

if TYPE_CHECKING:
    from ..pipeline import Pipeline

BUSY_WAIT_S = 0.01
IDLE_WAIT_S = 0.1
CHORES_EVERY_S = 1.0

log = logging.getLogger(__name__)


def serve(
    listen: str,
    data_dir: Path,
    make_pipeline: Callable[[str | None], "Pipeline"],
    devices: Sequence[str] | None = None,
    *,
    weights_status: Callable[[str], str] = lambda model: weights.sv3d_status(model, None),
    limits: Limits = LIMITS,
    hang_s: float | None = None,
    home: Path | None = None,
) -> None:
    """Runs until it is interrupted or a client on its own account stops it.

    `listen` is HOST:PORT, where port 0 takes any free one. `make_pipeline` must be picklable: each worker calls it
    with its device's name. With no `devices` there is a worker for each GPU, or one for the CPU. A job fails if its
    worker is silent for `hang_s`. `home` holds the token and the note by which local clients find the server.
    """
    home = home or default_home()

    def check_weights() -> tuple[Weights, ...]:
        return tuple(Weights(model, weights_status(model), weights.SV3D_PAGE) for model in MODELS)

    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(data_dir, limits.quota_bytes)))
        uploads = Uploads(data_dir / "uploads")
        pool = stack.enter_context(closing(Pool(store, make_pipeline, devices, hang_s)))
        desk = Desk(store, uploads, pool, limits, check_weights)
        listener = Listener(*split_host_port(listen), make_token(home))
        stack.callback(lambda: listener.close())
        record = LocalServer(listener.host, listener.port, desk.stop_key)
        stack.callback(record.remove, home)
        _announce(record, home)
        place = join_host_port(listener.host, listener.port)
        log.info("Listening at %s, with %d jobs to take up from %s", place, len(store.unfinished), data_dir)

        chores_at = 0.0
        while not desk.stopping:
            pool.step()
            listener.serve(desk.answer, BUSY_WAIT_S if store.unfinished else IDLE_WAIT_S)
            if time.monotonic() > chores_at:
                chores_at = time.monotonic() + CHORES_EVERY_S
                store.flush()
                uploads.drop_abandoned()
                listener = _follow_token(listener, home)
                if LocalServer.read(home) is None:
                    _announce(record, home)
        log.info("Stopped by a client")


def _announce(record: LocalServer, home: Path) -> None:
    try:
        record.write(home)
    except OSError as error:  # remote clients can still fetch and delete jobs, which a full disk calls for
        log.warning("Clients on this account cannot find the server yet: %s", error)


def _follow_token(listener: Listener, home: Path) -> Listener:
    """A new token takes a new socket, which also cuts off every client that came in with the old one."""
    try:
        token = read_token(home)
    except OrbitmeshError:
        return listener
    if token is None or token == listener.token:
        return listener
    listener.close()
    log.info("The token was replaced")
    return Listener(listener.host, listener.port, token)
