import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from orbitmesh.events import Progress, ignore
from orbitmesh.runtime import weights
from orbitmesh.runtime.weights import SV3D_PAGE, SV3D_REPO, cached, fetch, sv3d_status
from orbitmesh.sv3d.checkpoint import locate
from orbitmesh_protocol.errors import OrbitmeshError

NAME = "sv3d_p.safetensors"
CONTENT = bytes(range(256)) * 1024


@pytest.fixture(autouse=True)
def published(hub):
    hub.files[NAME] = CONTENT


def refusal():
    with pytest.raises(OrbitmeshError) as caught:
        fetch(SV3D_REPO, NAME, ignore)
    assert cached(SV3D_REPO, NAME) is None
    return str(caught.value)


def test_a_download_reports_its_bytes_and_happens_once(hub):
    events = []
    path = locate("sv3d_p", None, events.append)
    assert path.read_bytes() == CONTENT
    assert events == [Progress("download", done, len(CONTENT)) for done in range(0, len(CONTENT) + 1, 2**16)]
    hub.requests.clear()
    assert fetch(SV3D_REPO, NAME, ignore) == cached(SV3D_REPO, NAME) == path
    assert not hub.requests


@pytest.mark.parametrize("reason", [InterruptedError, KeyboardInterrupt])
def test_a_cancelled_download_leaves_nothing_and_can_be_repeated(reason):
    def cancel(event):
        if event.done > 2**16:
            raise reason

    with pytest.raises(reason):
        fetch(SV3D_REPO, NAME, cancel)
    assert cached(SV3D_REPO, NAME) is None
    assert not list(Path(constants.HF_HUB_CACHE).rglob("*.incomplete"))
    assert fetch(SV3D_REPO, NAME, ignore).read_bytes() == CONTENT


@pytest.mark.parametrize("token", [None, "hf_of_another_account"])
def test_a_gated_file_names_the_page_and_the_login(hub, monkeypatch, token):
    hub.token = "hf_accepted"
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    message = refusal()
    assert "refused" in message and SV3D_PAGE in message and "hf auth login" in message
    assert "hf_of_another_account" not in message


def test_status_follows_login_and_download(hub, monkeypatch):
    hub.token = "hf_accepted"
    assert sv3d_status("sv3d_p", None) == "login"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert sv3d_status("sv3d_p", None) == "download"
    assert not hub.requests
    path = fetch(SV3D_REPO, NAME, ignore)
    assert (sv3d_status("sv3d_p", None), sv3d_status("sv3d_u", None)) == ("ready", "download")
    assert sv3d_status("sv3d_u", path) == "ready"
    assert sv3d_status("sv3d_p", path.with_name("absent")) != "ready"


@pytest.mark.parametrize("status", [404, 429, 503])
def test_a_failing_hub_is_not_retried(hub, status):
    hub.status = status
    message = refusal()
    assert f"HTTP {status}" in message and SV3D_PAGE in message and "hf auth login" in message
    assert len([path for path in hub.requests if NAME in path]) == 1


def test_a_silent_hub_is_given_up_whatever_the_environments_timeout(hub, monkeypatch):
    hub.silent = True
    monkeypatch.setattr(weights, "ANSWER_TIMEOUT_S", 0.2)
    assert "timed out" in refusal()


def test_offline_mode_is_named(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "offline" in refusal()


def test_a_full_disk_is_reported_before_the_download(monkeypatch):
    monkeypatch.setattr(weights.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "GB free" in refusal()


def test_a_cache_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "file" / "cache"))
    assert "HF_HOME" in refusal()


def test_importing_it_is_light():
    code = "import sys, orbitmesh.sv3d.checkpoint; assert not {'torch', 'huggingface_hub'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
