"""A real server whose workers hold the light pipeline, and the steps that its tests have in common."""

from unittest.mock import patch

from backend_process import TIMEOUT_S, Backend, tick_until
from light_pipeline import Act, png, request
from orbitmesh.cli import main
from orbitmesh.cli.progress import Display
from orbitmesh_protocol.prop import Prop


class LightBackend(Backend):
    def __init__(self, folder, **settings):
        self.marks = folder / "marks"
        self.marks.mkdir(parents=True, exist_ok=True)
        super().__init__(folder, "light_pipeline:LightPipeline", env={"LIGHT_PIPELINE": str(self.marks)}, **settings)

    def count(self, what):
        """How often "warm", "prepare", "views" or "props" has run to its end."""
        return len(list(self.marks.glob(f"* {what}")))

    def open_gate(self):
        (self.marks / "go").touch()


def wait(client, call):
    return client.wait(call, TIMEOUT_S)


def submit(client, act=Act.PLAIN, **options):
    return wait(client, client.submit(**request(act, **options))).id


def outcome(client, job_id):
    return wait(client, client.watch(job_id))


def run(client, act=Act.PLAIN, **options):
    return outcome(client, submit(client, act, **options))


def reach(client, job_id, condition=lambda job: job.stage == "fine"):
    """The job as soon as it meets `condition`."""
    client.jobs.pop(job_id, None)
    watch = client.watch(job_id)
    tick_until(client, lambda: job_id in client.jobs and condition(client.jobs[job_id]))
    watch.abandon()
    return client.jobs[job_id]


def generate(backend, output, act=Act.PLAIN, listen=lambda event: None, source=None):
    """Runs the command on the server, and passes its events to `listen`. Returns its exit status."""
    if source is None:
        source = backend.folder / "picture.png"
        source.write_bytes(png())
    options = ["--size", "64", "--texture-size", "64", "--seed", str(int(act)), "--backend", backend.address.line()]
    with patch.object(Display, "__call__", lambda _, event, subject="": listen(event)):
        return main(["generate", str(source), "-o", str(output), *options])


def props(client, job):
    assert job.state == "done", job.error
    return [Prop.from_bytes(wait(client, client.download(job.id, blob))) for blob in job.props]
