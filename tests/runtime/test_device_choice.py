"""A card that cannot be used gets its remedy, wherever the user meets it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

import known_prop
from orbitmesh.diagnose.doctor import examine
from orbitmesh.events import Notice, ignore
from orbitmesh.inputs.view_folder import write_views
from orbitmesh.runtime.devices import choose_device, usable_gpus
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.options import MeshOptions, ViewOptions
from orbitmesh_protocol.orbit import Orbit
from pretend_machines import FAULTY, GTX, RTX, Machine, pipeline_on, pretending
from running_cli import run
from tiny_checkpoint import tiny_checkpoint


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fault", FAULTY)
def test_the_cpu_is_taken_with_advice_and_the_card_refused_by_name(fault):
    machine, words = FAULTY[fault]
    with pretending(machine):
        device, advice = choose_device()
        assert device.type == "cpu" and words in advice and "\n" not in advice
        assert choose_device("cpu") == (device, "")
        for name in ("cuda", "cuda:0"):
            with pytest.raises(OrbitmeshError, match=words):
                choose_device(name)


def test_a_card_without_kernels_is_passed_over_and_only_the_chosen_one_is_run_on():
    with pretending(Machine((GTX, RTX, RTX))) as tried:
        assert usable_gpus() == ["cuda:1", "cuda:2"] and not tried
        assert choose_device() == (torch.device("cuda", 1), "") and tried == [RTX]
        with pytest.raises(OrbitmeshError, match="PyTorch sees 3"):
            choose_device("cuda:3")


@pytest.mark.parametrize(("card", "kernels"), [(replace(GTX, failure=""), "sm_50 sm_60"), (RTX, "sm_75 compute_75")])
def test_kernels_of_the_same_generation_or_ptx_will_do(card, kernels):
    with pretending(Machine((card,), kernels=kernels)):
        assert choose_device()[0].type == "cuda"


@pytest.mark.parametrize("fault", FAULTY)
def test_the_doctor_gives_the_advice(fault, capsys):
    machine, words = FAULTY[fault]
    with pretending(machine):
        assert run(None, "doctor") == 0
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(("memory_gb", "warned"), [(6, True), (8, False)])
def test_the_doctor_points_out_a_small_card(memory_gb, warned):
    with pretending(Machine((replace(RTX, memory_gb=memory_gb),))):
        (finding,) = (finding for finding in examine(None, "sv3d_p", None) if finding.topic == "Device")
    assert f"4090, {memory_gb} GB" in finding.state and ("8 GB or more" in finding.advice) == warned


@pytest.mark.parametrize("fault", FAULTY)
def test_views_are_refused_before_any_download(fault, hub):
    pipeline, words = pipeline_on(fault), FAULTY[fault][1]
    assert words in pipeline.device_advice
    with pytest.raises(OrbitmeshError, match=f"{words}.*--device cpu"):
        pipeline.prepare(ViewOptions(), MeshOptions(), ignore)
    with pytest.raises(OrbitmeshError, match=words):
        pipeline.views(b"", Orbit.named(), ViewOptions())
    assert not hub.requests


def test_the_cpu_draws_when_it_is_asked_to(hub):
    with pytest.raises(OrbitmeshError, match="Could not download sv3d_p"):
        pipeline_on("old driver", "cpu").prepare(ViewOptions(), None)


def test_a_checkpoint_counts_as_asking_only_where_there_is_no_card():
    with pytest.raises(OrbitmeshError, match="needs a working GPU"):
        pipeline_on("old driver", checkpoint=tiny_checkpoint()).prepare(ViewOptions(), None)
    events = []
    pipeline_on("no card", checkpoint=tiny_checkpoint()).prepare(ViewOptions(), None, events.append)
    assert isinstance(events[0], Notice) and "takes hours" in events[0].text


def test_generate_stops_with_one_line_and_reconstruct_goes_on(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("prop.png").write_bytes(known_prop.picture())
    write_views(known_prop.views(size=64), Path("views"))
    factory = partial(pipeline_on, "old driver")
    assert run(factory, "generate", "prop.png", "-o", "prop.glb") == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert "Install driver 580" in line
    assert run(factory, "reconstruct", "views", "-o", "prop.glb", "--triangles", 500, "--texture-size", 64) == 0
    printed = " ".join(capfd.readouterr().err.split())
    assert Path("prop.glb").exists() and "Going on with the CPU" in printed and "Install driver 580" in printed
