import os
import stat
import sys
from pathlib import Path

import addon_utils
import bpy
import pytest
from extension import GATED, MODULE, connect, generate, meshes, part, preferences, pump, runtime, settings, settle

LIGHT_ADDRESS = os.environ["LIGHT_ADDRESS"]
TOKEN = LIGHT_ADDRESS.split("//")[1].split("@")[0]


def advice_with(words):
    pump(lambda: words in runtime().backend.status().advice)
    return runtime().backend.status()


@pytest.fixture(autouse=True)
def default_preferences():
    yield
    preferences().address = preferences().program = ""
    bpy.context.preferences.system.use_online_access = False


def test_the_zip_brings_its_own_libraries_and_breaks_no_policy():
    import zmq

    import orbitmesh_protocol

    for module in (zmq, orbitmesh_protocol):
        assert Path(module.__file__).is_relative_to(os.environ["BLENDER_USER_RESOURCES"])
    assert zmq.has("curve")
    addon_utils._extensions_warnings_get._is_first = True  # it caches its answer
    assert addon_utils._extensions_warnings_get() == {}
    assert "torch" not in sys.modules


def test_a_missing_backend_is_named_with_the_next_step(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    assert advice_with("uv tool install").action == "preferences"
    assert not bpy.ops.orbitmesh.generate.poll()


@pytest.mark.skipif(os.name == "nt", reason="the stand-in program is a shell script")
def test_the_backend_on_path_is_started_and_stopped_and_a_job_outlasts_that(monkeypatch, pictures, gate):
    def stop():
        bpy.ops.orbitmesh.stop_backend()
        pump(lambda: not runtime().backend.can_stop)

    monkeypatch.setenv("PATH", os.environ["PROGRAM_FOLDER"], prepend=os.pathsep)
    pump(lambda: runtime().backend.status().action == "start")
    bpy.ops.orbitmesh.start_backend()
    try:
        pump(lambda: runtime().backend.status().headline == "Connected: CPU")
        status = advice_with("hf auth login")
        assert status.action == "licence" and status.page.startswith("https://")
        bpy.ops.orbitmesh.open_picture(filepath=str(pictures / "known.png"))
        settings().seed, settings().texture_size = GATED, "256"
        entry = generate()
        pump(meshes)
        stop()
        gate.touch()
        bpy.ops.orbitmesh.start_backend()
        settle(entry)
        assert [obj.name for obj in meshes()] == ["known"]
    finally:
        stop()
    assert runtime().backend.status().headline == "The backend is not running"


@pytest.mark.skipif(os.name == "nt", reason="the stand-in program is a shell script")
def test_a_backend_that_fails_to_start_gives_its_reason(tmp_path):
    program = tmp_path / "my orbitmesh"
    program.write_text("#!/bin/sh\necho The port is taken. >&2\nexit 1\n")
    program.chmod(0o755)
    preferences().program = str(program)
    bpy.ops.orbitmesh.start_backend()
    assert advice_with("The port is taken.").action == "start"


def test_a_bad_address_or_token_is_explained():
    preferences().address = "workstation:7421"
    advice_with("not a whole backend address")
    preferences().address = LIGHT_ADDRESS.replace(TOKEN, "0" * 64)
    advice_with("does not accept this token")


def test_another_machine_is_only_reached_with_online_access():
    preferences().address = LIGHT_ADDRESS
    # 127.1 is our own test server, under a spelling that the add-on does not know to be this machine.
    preferences().address = preferences().address.replace("127.0.0.1", "127.1")
    assert advice_with("Allow Online Access").action == "online"
    assert runtime().backend.client is None
    bpy.context.preferences.system.use_online_access = True
    connect()
    bpy.context.preferences.system.use_online_access = False
    advice_with("Allow Online Access")
    assert runtime().backend.client is None


def test_the_token_is_in_no_blend_file(light, tmp_path):
    settle(generate())
    assert meshes() and TOKEN not in preferences().address
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"), compress=False)
    bpy.ops.wm.save_userpref()
    (saved_preferences,) = Path(os.environ["BLENDER_USER_RESOURCES"]).rglob("userpref.blend")
    for file in (tmp_path / "scene.blend", saved_preferences):
        assert b"orbitmesh" in file.read_bytes() and TOKEN.encode() not in file.read_bytes()
    private = part("preferences").user_folder() / "backend.json"
    assert os.name == "nt" or stat.S_IMODE(private.stat().st_mode) == 0o600


def test_disabling_mid_job_stops_everything_and_the_result_is_offered_later(light, gate):
    settings().seed = GATED
    job_id, timer = generate().id, part("timer")
    pump(meshes)
    client = runtime().backend.client
    bpy.ops.preferences.addon_disable(module=MODULE)
    assert not bpy.app.timers.is_registered(timer._on_timer)
    assert timer._on_load not in bpy.app.handlers.load_pre
    assert not client.connected and not client.busy

    gate.touch()
    bpy.ops.preferences.addon_enable(module=MODULE)
    entry = pump(lambda: runtime().entry(job_id))
    pump(lambda: entry.job.ended)
    assert [obj.name for obj in meshes()] == ["known (preview)"]
    bpy.ops.orbitmesh.fetch(job=job_id)
    settle(entry)
    assert [obj.name for obj in meshes()] == ["known"]
