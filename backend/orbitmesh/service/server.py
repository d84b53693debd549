"""`orbitmesh serve`: one thread that answers clients and polls the workers, and never waits for either."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.keys import LocalServer, default_home, join_host_port, make_token, read_token, split_host_port
from orbitmesh_protocol.messages import Limits, WeightsStatus
from orbitmesh_protocol.options import MODELS

from ..jobs.pool import POLL_S, Pool, Slot
from ..jobs.worker import MakePipeline, Setup
from ..runtime import weights
from .endpoint import Endpoint
from .handler import Handler
from .limits import LIMITS
from .scheduler import Scheduler
from .store import Store
from .uploads import Uploads

IDLE_WAIT_S = 0.1
CHORES_EVERY_S = 1.0

log = logging.getLogger(__name__)


def serve(
    listen: str,
    data_dir: Path,
    make_pipeline: MakePipeline,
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

    def check_weights() -> tuple[WeightsStatus, ...]:
        return tuple(WeightsStatus(model, weights_status(model), weights.SV3D_PAGE) for model in MODELS)

    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(data_dir, limits.quota_bytes)))
        uploads = Uploads(data_dir / "uploads")
        slots = [Slot(device) for device in dict.fromkeys(devices)] if devices else [Slot(None)]
        pool = Pool(Setup(make_pipeline, warm=True), slots, hang_s, every_gpu=not devices)
        stack.callback(pool.close)  # running jobs stay unfinished in the store, for the next server to take up
        scheduler = Scheduler(store, pool)
        handler = Handler(store, uploads, scheduler, limits, check_weights)
        endpoint = Endpoint(*split_host_port(listen), make_token(home))
        stack.callback(lambda: endpoint.close())
        record = LocalServer(endpoint.host, endpoint.port, handler.stop_key)
        stack.callback(record.remove, home)
        _announce(record, home)
        place = join_host_port(endpoint.host, endpoint.port)
        log.info("Listening at %s, with %d jobs to take up from %s", place, len(store.unfinished), data_dir)

        chores_at = 0.0
        while not handler.stopping:
            scheduler.step()
            endpoint.serve(handler.answer, POLL_S if store.unfinished else IDLE_WAIT_S)
            if time.monotonic() > chores_at:
                chores_at = time.monotonic() + CHORES_EVERY_S
                store.flush()
                uploads.drop_abandoned()
                endpoint = _follow_token(endpoint, home)
                if LocalServer.read(home) is None:
                    _announce(record, home)
        log.info("Stopped by a client")


def _announce(record: LocalServer, home: Path) -> None:
    try:
        record.write(home)
    except OSError as error:  # remote clients can still fetch and delete jobs, which a full disk calls for
        log.warning("Clients on this account cannot find the server yet: %s", error)


def _follow_token(endpoint: Endpoint, home: Path) -> Endpoint:
    """A new token takes a new socket, which also cuts off every client that came in with the old one."""
    try:
        token = read_token(home)
    except OrbitmeshError:
        return endpoint
    if token is None or token == endpoint.token:
        return endpoint
    endpoint.close()
    log.info("The token was replaced")
    return Endpoint(endpoint.host, endpoint.port, token)
