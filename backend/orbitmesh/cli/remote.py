"""The commands that run a backend or talk to one, and the `--backend` path of the others."""

import argparse
import logging
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NoReturn

from orbitmesh_protocol import keys
from orbitmesh_protocol.client import Client, new_job_id
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job, Refused
from orbitmesh_protocol.options import MeshOptions, ViewOptions, check_number
from orbitmesh_protocol.orbit import Orbit

from ..events import Report, ignore
from ..service.attend import Attendant, Save
from ..viewset import ViewSet
from . import settings

SHORT_ID = 8
LOCAL = "local"


def add_commands(subparsers: argparse._SubParsersAction) -> None:
    def command(name: str, summary: str, run: object) -> argparse.ArgumentParser:
        parser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.set_defaults(run=run)
        return parser

    add = command("serve", "run jobs for Blender and for --backend", _serve).add_argument
    add("--listen", default=f"{keys.LOOPBACK}:{keys.DEFAULT_PORT}", metavar="HOST:PORT", help="default: %(default)s")
    add("--data-dir", type=Path, metavar="DIR", help="where jobs are kept (default: ~/.orbitmesh/data)")
    add("--checkpoint", type=Path, metavar="FILE", help="an SV3D .safetensors file already on disk")
    add("--device", help="cpu, cuda:1, or several as cuda:0,cuda:2 (default: every GPU, or else the CPU)")
    add("--quota", type=float, metavar="GB", help="disk space for jobs (default: 20)")
    add("--queue-length", type=int, metavar="N", help="the most jobs queued or running (default: 100)")
    add(
        "--hang-after",
        type=float,
        metavar="SECONDS",
        help="fail a job that shows no progress for this long (default: 900 on a GPU, 7200 on a CPU)",
    )

    address = command("address", "print this machine's backend address, to paste into Blender", _address)
    address.add_argument("--host", help="the name or IP address by which the other machine reaches this one")

    command("new-token", "replace the token, which shuts out everyone who has the old address", _new_token)

    add = command("jobs", "list a backend's jobs, or fetch, finish, cancel or delete one", _jobs).add_argument
    add("action", nargs="?", default="list", choices=("list", "fetch", "finish", "cancel", "delete"))
    add("job", nargs="?", metavar="JOB", help="the job's id, or its start")
    add("-o", "--output", type=Path, metavar="OUT", help="fetch: a .glb or .obj file, or a folder for the views")
    add("--backend", default=LOCAL, metavar="ADDRESS", help="an address, @FILE that holds one, or local (the default)")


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
    with _client(address) as client, _detaching_on_sigterm():
        attendant, job_id = Attendant(client, report), new_job_id()
        packed = None
        if views is not None:
            from ..inputs.views import pack_views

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
            attendant.wait(submission)
            attendant.collect(job_id, save)
        except BaseException as error:
            if not isinstance(error, Refused):
                submission.abandon()
                if not isinstance(error, _Terminated):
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
    what = "job goes on" if not job.ended else "mesh is kept" if job.props else "views are kept"
    output = "prop.glb" if job.props or (job.spec.mesh_options and not job.ended) else "FOLDER"
    backend = "" if address == LOCAL else " --backend ADDRESS"
    error.add_note(f"The {what} on the backend: `orbitmesh jobs fetch {job.id[:SHORT_ID]} -o {output}{backend}`.")


def _client(address: str) -> Client:
    if address.startswith("@"):  # keeps the token out of the process list and the shell's history
        try:
            address = Path(address[1:]).expanduser().read_text("utf-8-sig", errors="replace")
        except OSError as error:
            raise OrbitmeshError(f"Cannot read the file with the backend's address: {error.strerror}.") from None
    return Client(None if address == LOCAL else keys.Address.parse(address))


def _serve(args: argparse.Namespace) -> int:
    from .. import weights
    from ..service.limits import LIMITS
    from ..service.server import serve

    limits = LIMITS
    if args.quota is not None:
        check_number("quota in GB", args.quota, (0.001, 10**6), whole=False)
        limits = replace(limits, quota_bytes=round(args.quota * 1e9))
    if args.queue_length is not None:
        check_number("queue length", args.queue_length, (1, 10_000))
        limits = replace(limits, queue_length=args.queue_length)
    if args.hang_after is not None:
        check_number("time in --hang-after", args.hang_after, (1, 10**6), whole=False)
    if args.checkpoint is not None:
        settings.checkpoint_model(args.checkpoint)  # a wrong file is refused now, not by the first job

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log = logging.getLogger("orbitmesh")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    with suppress(KeyboardInterrupt):  # the ordinary way to stop a server
        serve(
            args.listen,
            args.data_dir or keys.default_home() / "data",
            settings.pipeline_factory(args),
            None if args.device is None else [name.strip() for name in args.device.split(",")],
            weights_status=partial(weights.sv3d_status, checkpoint=args.checkpoint),
            limits=limits,
            hang_s=args.hang_after,
        )
    return 0


def _address(args: argparse.Namespace) -> int:
    home = keys.default_home()
    record = keys.LocalServer.read(home)
    host, port = (record.host, record.port) if record else (keys.LOOPBACK, keys.DEFAULT_PORT)
    token = keys.make_token(home)
    if not record:
        print("No backend is running; this is the address of a plain `orbitmesh serve`.", file=sys.stderr)
    elif keys.Address(token, host, port).is_loopback:
        print("Only this machine and SSH tunnels reach this backend; see `orbitmesh serve --help`.", file=sys.stderr)
    host = args.host or (socket.gethostname() if host in keys.WILDCARDS else host)
    print(keys.Address(token, *keys.split_host_port(keys.join_host_port(host, port))).line())
    return 0


def _new_token(_: argparse.Namespace) -> int:
    keys.make_token(keys.default_home(), replace=True)
    print("The token is replaced, also in a running backend. `orbitmesh address` prints the new address.")
    return 0


def _jobs(args: argparse.Namespace) -> int:
    if (args.action == "list") != (args.job is None):
        raise OrbitmeshError(
            "`orbitmesh jobs` lists the jobs; fetch, finish, cancel and delete each take one job's id."
        )
    if (args.action == "fetch") != (args.output is not None):
        raise OrbitmeshError("`orbitmesh jobs fetch` needs -o with a .glb or .obj file or a folder; no other takes it.")
    with _client(args.backend) as client:
        attendant = Attendant(client, ignore)
        jobs = attendant.wait(client.list_jobs())
        if args.action == "list":
            print("\n".join(map(_job_line, jobs)) or "No jobs.")
            return 0
        matches = [job for job in jobs if args.job and job.id.startswith(args.job)]
        if len(matches) != 1:
            raise OrbitmeshError(f"{len(matches)} jobs have an id that starts with {args.job!r}. See `orbitmesh jobs`.")
        if args.action == "fetch":
            _fetch(client, matches[0], args.output)
        else:
            attendant.wait(getattr(client, args.action)(matches[0].id))
    return 0


def _fetch(client: Client, job: Job, output: Path) -> None:
    from ..asset.export import check_output, write_props
    from ..inputs.views import check_views_folder, write_views
    from .progress import Display

    views_only = not output.suffix or output.is_dir()
    if not views_only and not job.spec.mesh_options:
        raise OrbitmeshError("That job makes only views. Give -o a folder.")
    (check_views_folder if views_only else check_output)(output)
    with Display() as display:
        Attendant(client, display).collect(
            job.id, lambda views, props: write_views(views, output) if views else write_props(props, output), views_only
        )
    print(output)


def _job_line(job: Job) -> str:
    state = job.state
    if job.state == "running":
        left = "" if job.seconds_left is None else f", {timedelta(seconds=round(job.seconds_left))} left"
        state = f"{job.stage} {job.fraction:.0%}{left}"
    elif job.state == "done" and not job.fetched:
        state = "done, not fetched"
    kind = f"{job.spec.mesh_options.quality} mesh" if job.spec.mesh_options else "views"
    created = datetime.fromtimestamp(job.created)
    line = f"{job.id[:SHORT_ID]}  {created:%Y-%m-%d %H:%M}  {kind:13}  {state:24}  {job.spec.name}  {job.error}"
    return "".join(letter if letter.isprintable() else " " for letter in line).rstrip()  # names come from other people
