"""`orbitmesh jobs`: lists and manages a backend's jobs."""

import argparse
from datetime import datetime
from pathlib import Path

from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job

from ..events import ignore
from ..jobs.time_left import time_left_text
from ..remote.connection import SHORT_ID, Connection, last_words
from .terminal import show

PAGE_JOBS = 100  # more than the server puts on a page, since no interface waits for our ticks


def jobs(args: argparse.Namespace) -> int:
    if (args.action in ("list", "clear")) != (not args.job):
        raise OrbitmeshError("Give one job's id after fetch, finish, cancel and delete, and none after list or clear.")
    if (args.action == "fetch") != (args.output is not None):
        raise OrbitmeshError("`orbitmesh jobs fetch` needs -o with a .glb or .obj file or a folder; no other takes it.")
    if args.all and args.action != "clear":
        raise OrbitmeshError("--all applies only to `orbitmesh jobs clear`.")
    with Connection(args.backend, ignore) as connection:
        client = connection.client
        if args.action == "clear":
            cleared = connection.wait(client.clear(args.all))
            show(f"Deleted {cleared.jobs} cancelled and failed jobs, which held {cleared.freed_bytes / 1e6:,.1f} MB.")
            return 0
        listed = connection.wait(client.list_jobs(args.job or "", PAGE_JOBS))
        if args.action == "list":
            show(*[_job_line(job, client.owns(job)) for job in listed] or ["No jobs."])
        elif len(listed) != 1:
            raise OrbitmeshError(f"{len(listed)} jobs have an id that starts with {args.job!r}. See `orbitmesh jobs`.")
        elif args.action == "fetch":
            _fetch(connection, listed[0], args.output)
        else:
            connection.wait(getattr(client, args.action)(listed[0].id))
    return 0


def _fetch(connection: Connection, job: Job, output: Path) -> None:
    from ..asset.export import check_output
    from ..inputs.view_folder import check_views_folder
    from ..jobs.job import Props
    from ..remote.results import collect
    from ..render.viewset import ViewSet
    from .progress import Display
    from .saving import save_product

    client, options = connection.client, job.spec.mesh_options
    views_only = not output.suffix or output.is_dir()
    if views_only:
        check_views_folder(output)
    elif options:
        check_output(output, options)
    else:
        raise OrbitmeshError("That job makes only views. Give -o a folder.")
    with Display() as display:
        product = connection.complete(collect(client, job.id, ViewSet if views_only else Props, display))
        save_product(product, output, options, display)
    if not (views_only and client.jobs[job.id].props):
        connection.complete(last_words([client.mark_fetched(job.id)]))
    show(output)


def _job_line(job: Job, own: bool) -> str:
    state = job.state
    if job.state == "running":
        left = time_left_text(job.seconds_left)
        state = f"{job.stage} {job.fraction:.0%}" + (left and f", {left}")
    elif job.state == "done":
        state += " early" * job.finishing + ", not fetched" * (not job.fetched)
    kind = f"{job.spec.mesh_options.quality} mesh" if job.spec.mesh_options else "views"
    start = f"{job.id[:SHORT_ID]}  {datetime.fromtimestamp(job.created):%Y-%m-%d %H:%M}  {kind:13}  {state:24}"
    return f"{start}  {'' if own else '(not yours) '}{job.spec.name}  {job.error}".rstrip()
