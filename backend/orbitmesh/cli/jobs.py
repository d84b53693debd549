"""`orbitmesh jobs`: lists and manages a backend's jobs."""

import argparse
from datetime import datetime
from pathlib import Path

from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.messages import Job

from ..events import ignore
from ..jobs.time_left import time_left_text
from ..service.attend import Attendant, reach
from .remote import SHORT_ID, client_for


def jobs(args: argparse.Namespace) -> int:
    if (args.action == "list") != (args.job is None):
        raise OrbitmeshError(
            "`orbitmesh jobs` lists the jobs; fetch, finish, cancel and delete each take one job's id."
        )
    if (args.action == "fetch") != (args.output is not None):
        raise OrbitmeshError("`orbitmesh jobs fetch` needs -o with a .glb or .obj file or a folder; no other takes it.")
    with client_for(args.backend) as client:
        reach(client)
        attendant = Attendant(client, ignore)
        listed = attendant.wait(client.list_jobs())
        if args.action == "list":
            print("\n".join(map(_job_line, listed)) or "No jobs.")
            return 0
        matches = [job for job in listed if args.job and job.id.startswith(args.job)]
        if len(matches) != 1:
            raise OrbitmeshError(f"{len(matches)} jobs have an id that starts with {args.job!r}. See `orbitmesh jobs`.")
        if args.action == "fetch":
            _fetch(client, matches[0], args.output)
        else:
            attendant.wait(getattr(client, args.action)(matches[0].id))
    return 0


def _fetch(client: Client, job: Job, output: Path) -> None:
    from ..asset.export import check_output, write_props
    from ..inputs.view_folder import check_views_folder
    from ..inputs.views import write_views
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
        left = time_left_text(job.seconds_left)
        state = f"{job.stage} {job.fraction:.0%}" + (left and f", {left}")
    elif job.state == "done" and not job.fetched:
        state = "done, not fetched"
    kind = f"{job.spec.mesh_options.quality} mesh" if job.spec.mesh_options else "views"
    created = datetime.fromtimestamp(job.created)
    line = f"{job.id[:SHORT_ID]}  {created:%Y-%m-%d %H:%M}  {kind:13}  {state:24}  {job.spec.name}  {job.error}"
    return "".join(letter if letter.isprintable() else " " for letter in line).rstrip()  # names come from other people
