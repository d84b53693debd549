"""The real pipeline, at toy size, gives the same props through the server as it does here."""

import torch

import known_prop
from backend_process import Backend, tick_until
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit
from orbitmesh_protocol.prop import Prop


def test_a_job_gives_the_same_mesh_as_a_local_run_after_three_previews(tmp_path):
    picture, orbit = known_prop.picture(), Orbit.named("dynamic", seed=3)
    view_options = ViewOptions(size=64, steps=2, seed=3)
    mesh_options = MeshOptions("draft", triangles=1000, texture_size=128, lods=1, height=2.0, seed=3)
    threads = str(torch.get_num_threads())  # sums differ in their last bits with the thread count
    with Backend(tmp_path, env={"OMP_NUM_THREADS": threads}) as backend, backend.client() as client:
        submission = client.submit(picture=picture, orbit=orbit, view_options=view_options, mesh_options=mesh_options)
        job_id = client.wait(submission, 60).id
        watch, before_the_mesh = client.watch(job_id), []

        def ended():
            if not client.jobs[job_id].props:
                before_the_mesh[:] = client.jobs[job_id].previews
            return watch.done

        tick_until(client, ended, 500)
        job = watch.result()
        assert job.state == "done", job.error
        remote = [client.wait(client.download(job_id, blob), 60) for blob in job.props]
        previews = [Prop.from_bytes(client.wait(client.download(job_id, blob), 60)) for blob in before_the_mesh]

    assert len(set(before_the_mesh)) >= 3 and all(preview.albedo for preview in previews)
    pipeline = known_prop.toy_pipeline("cpu")
    local = pipeline.props(pipeline.views(picture, orbit, view_options), mesh_options)
    assert len(remote) == 2 and remote == [prop.to_bytes() for prop in local]
