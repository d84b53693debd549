"""Runs a job on a backend, for `--backend`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from orbitmesh_protocol import keys
from orbitmesh_protocol.client import Client, new_job_id
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job, Refused, ServerInfo
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit

from ..events import Report
from ..render.viewset import ViewSet
from ..service.attend import Attendant, Save, ShutOutError, reach
from .arguments import LOCAL

SHORT_ID = 8


def find_server(address: str) -> ServerInfo:
    """Refuses a backend that cannot be reached, which `run_remote` would wait for."""
    with client_for(address) as client:
        return reach(client)


def run_remote(
    address: str,
    *,
    picture: bytes | None,
    views: ViewSet | None,
    orbit: Orbit | None,
    view_options: ViewOptions | None,
    mesh_options: MeshOptions | None,
    report: Report,
    save: Save,
    name: str = "",
) -> None:
    """Runs one job on a backend. `save` gets the props, or the views if no mesh was asked for.

    `address` is an address line, `@FILE` for a file that holds one, or "local". Ctrl+C, or a `report` that raises,
    cancels the job. A client that is terminated or cannot save leaves it on the backend.
    """
    with client_for(address) as client, _detaching_on_sigterm():
        attendant, job_id = Attendant(client, report), new_job_id()
        packed = None
        if views is not None:
            from ..inputs.packed_views import pack_views

            packed = pack_views(views)
        submission = client.submit(
            picture=picture,
            viewset=packed,
            orbit=orbit,
            view_options=view_options,
            mesh_options=mesh_options,
            name=name,
            job_id=job_id,
        )
        try:
            attendant.send(submission)
            attendant.collect(job_id, save)
        except BaseException as error:
            if not isinstance(error, Refused):
                submission.abandon()
                if not isinstance(error, _Terminated | ShutOutError):
                    attendant.try_to(client.cancel(job_id))
                _say_what_is_kept(error, client.jobs.get(job_id), address)
            raise


class _Terminated(KeyboardInterrupt):
    """A logout or a shutdown, which says nothing about whether the job is still wanted."""


@contextmanager
def _detaching_on_sigterm() -> Iterator[None]:
    def terminated(*_: object) -> NoReturn:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, terminated)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _say_what_is_kept(error: BaseException, job: Job | None, address: str) -> None:
    if not job or (job.ended and not (job.props or job.views)):
        return
    what = "job continues" if not job.ended else "mesh is kept" if job.props else "views are kept"
    output = "prop.glb" if job.props or (job.spec.mesh_options and not job.ended) else "FOLDER"
    backend = "" if address == LOCAL else " --backend ADDRESS"
    error.add_note(f"The {what} on the backend: `orbitmesh jobs fetch {job.id[:SHORT_ID]} -o {output}{backend}`.")


def client_for(address: str) -> Client:
    if address.startswith("@"):  # keeps the token out of the process list and the shell's history
        try:
            address = Path(address[1:]).expanduser().read_text("utf-8-sig", errors="replace")
        except OSError as error:
            raise OrbitmeshError(f"Cannot read the file with the backend's address: {error.strerror}.") from None
    return Client(None if address == LOCAL else keys.Address.parse(address))
