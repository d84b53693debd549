"""`orbitmesh jobs`: lists and manages a backend's jobs."""

import argparse
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.job_spec import JobSpec
from orbitmesh_protocol.messages import Job

from ..events import ignore
from ..jobs.time_left import time_left_text
from ..remote.connection import PAGE_JOBS, SHORT_ID, Connection, last_words
from ..runtime.output import Output
from .terminal import show

if TYPE_CHECKING:
    from ..jobs.job import Product


def jobs(args: argparse.Namespace) -> int:
    if (args.action in ("list", "clear")) != (not args.job):
        raise OrbitmeshError("Give one job's id after fetch, finish, cancel and delete, and none after list or clear.")
    if (args.action == "fetch") != bool(args.output or args.master):
        raise OrbitmeshError(
            "`orbitmesh jobs fetch` needs -o with a mesh or a folder, or --master; no other takes them."
        )
    if args.all and args.action != "clear":
        raise OrbitmeshError("--all applies only to `orbitmesh jobs clear`.")
    with Connection(args.backend, ignore) as connection:
        client = connection.client
        if args.action == "clear":
            cleared = connection.wait(client.clear(args.all))
            show(f"Deleted {cleared.jobs} cancelled and failed jobs, which held {cleared.freed_bytes / 1e6:,.1f} MB.")
            return 0
        if args.action == "list":
            listed = connection.wait(client.list_jobs("", PAGE_JOBS))
            show(*[_job_line(job, client.owns(job)) for job in listed] or ["No jobs."])
        elif args.action == "fetch":
            _fetch(connection, connection.find_job(args.job), args.output, args.master)
        else:
            connection.wait(getattr(client, args.action)(connection.find_job(args.job).id))
    return 0


def _fetch(connection: Connection, job: Job, output: Path | None, master: Path | None) -> None:
    from ..jobs.job import MasterFile, Props
    from ..remote.results import collect, follow
    from .progress import Display
    from .saving import check_master, save_product

    client, options = connection.client, job.spec.mesh_options
    wanted = {_checked_product(job, output): output} if output else {}
    if master:
        check_master(master, [], output if Props in wanted else None, options)
        wanted[MasterFile] = master
    with Display() as display:
        job = connection.complete(follow(client, job.id, display))
        for end, path in wanted.items():
            save_product(connection.complete(collect(client, job, end)), path, options, display)
    if Props in wanted or (output and not job.props):
        connection.complete(last_words([client.mark_fetched(job.id)]))
    show(*wanted.values())


def _checked_product(job: Job, output: Path) -> "type[Product]":
    """What `output` asks for, by its kind."""
    from ..asset.export import check_output
    from ..inputs.view_folder import check_views_folder
    from ..jobs.job import CutoutFile, Props
    from ..render.viewset import ViewSet

    if not output.suffix or output.is_dir():
        check_views_folder(output)
        return ViewSet
    if output.suffix.lower() == ".png":
        Output(output, named=False).check([])
        return CutoutFile
    if not job.spec.mesh_options:
        raise OrbitmeshError(
            "That job makes only a cut-out. Give -o a .png file."
            if job.spec.cutout_only
            else "That job makes only views. Give -o a folder."
        )
    check_output(output, job.spec.mesh_options)
    return Props


def _kind(spec: JobSpec) -> str:
    if spec.bakes:
        return "bake"
    return f"{spec.mesh_options.quality} mesh" if spec.mesh_options else "cut-out" if spec.cutout_only else "views"


def _job_line(job: Job, own: bool) -> str:
    state = job.state
    if job.state == "running":
        left = time_left_text(job.seconds_left)
        state = f"{job.stage} {job.fraction:.0%}" + (left and f", {left}")
    elif job.state == "done":
        state += " early" * job.finishing + ", not fetched" * (not job.fetched)
    start = (
        f"{job.id[:SHORT_ID]}  {datetime.fromtimestamp(job.created):%Y-%m-%d %H:%M}  {_kind(job.spec):13}  {state:24}"
    )
    return f"{start}  {'' if own else '(not yours) '}{job.spec.name}  {job.error}".rstrip()
