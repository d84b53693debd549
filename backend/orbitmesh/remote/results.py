"""Following a server's job to its end, and bringing its product back."""

from orbitmesh_protocol.call import Steps
from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.job_spec import Blob
from orbitmesh_protocol.messages import Job
from orbitmesh_protocol.prop import Prop

from ..events import Notice, Progress, Report
from ..jobs.job import CutoutFile, MasterFile, Product, Props
from ..render.viewset import ViewSet
from .connection import result_of

_NAMES = {CutoutFile: "cut-out", ViewSet: "views", MasterFile: "master"}


def collect(client: Client, job: Job, end: type[Product]) -> Steps[Product]:
    """From a job that has ended. Marks nothing as fetched: that is for the caller, once the product is saved."""

    def download(blob: Blob) -> Steps[bytes]:
        return result_of(client.download(job.id, blob))

    if end is CutoutFile and job.cutout:
        return CutoutFile((yield from download(job.cutout)))
    if end is ViewSet and job.viewset:
        from ..inputs.packed_views import unpack_views  # imports image libraries that a mesh has no need of

        return unpack_views((yield from download(job.viewset)))
    if end is MasterFile and job.master:
        return MasterFile((yield from download(job.master)))
    if job.state == "done" and end is not Props:
        raise OrbitmeshError(f"That job has no {_NAMES[end]}.")
    if end is not Props or not job.props:
        raise OrbitmeshError(job.error or "The job was cancelled on the backend.")
    levels = []
    for blob in job.props:
        levels.append(Prop.from_bytes((yield from download(blob))))
    return Props(levels, finished_early=job.finishing)


def follow(client: Client, job_id: str, report: Report) -> Steps[Job]:
    watch = client.watch(job_id)
    said: set[str] = set()
    longest_queue = 0
    while True:
        if job := client.jobs.get(job_id):
            for text in job.notices:
                if text not in said:
                    said.add(text)
                    report(Notice(text))
            if job.state == "queued":
                longest_queue = max(longest_queue, job.ahead + 1)
                report(Progress("queue", longest_queue - job.ahead - 1, longest_queue))
            elif job.state == "running" and job.total:
                report(Progress(job.stage, job.done, job.total))
        if watch.done:
            return watch.result()
        yield
