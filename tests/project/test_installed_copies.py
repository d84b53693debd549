"""The source tree hides packaging faults, so these tests install the project elsewhere and make a mesh with it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trimesh

import known_prop
from orbitmesh.inputs.views import write_views

REPO = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(
    not (shutil.which("uv") and shutil.which("git") and (REPO / ".git").exists()), reason="needs uv, git and a clone"
)


def sh(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in sh("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=REPO).split("\0"):
        if (REPO / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, folder / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "Snapshot")):
        sh("git", *command, folder=folder)
    return folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Both installs share the dependencies, which Python would otherwise compile twice."""
    folder = tmp_path_factory.mktemp("environment")
    sh("uv", "venv", "--python", sys.executable, folder, folder=folder)
    yield folder
    shutil.rmtree(folder)  # several gigabytes, where uv cannot link to its cache


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_an_installed_copy_makes_a_mesh(source, repository, environment, tmp_path):
    if source == "wheel":
        sh("uv", "build", "--wheel", "--out-dir", tmp_path, folder=repository)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{repository.as_uri()}"
    sh("uv", "pip", "uninstall", "--python", environment, "orbitmesh", folder=tmp_path)
    sh("uv", "pip", "install", "--python", environment, requirement, folder=tmp_path)
    programs = environment / ("Scripts" if sys.platform == "win32" else "bin")

    code = "import orbitmesh; print(orbitmesh.__path__[0])"
    package = Path(sh(programs / "python", "-c", code, folder=tmp_path).strip())
    assert package.is_relative_to(environment)
    assert (package / "example_orbit" / "transforms.json").is_file()
    assert (package / "example.png").read_bytes() == (REPO / "examples" / "picture.png").read_bytes()

    write_views(known_prop.views(size=64), tmp_path / "views")
    small = ("--quality", "draft", "--triangles", "1000", "--texture-size", "64", "--origin", "orbit")
    sh(programs / "orbitmesh", "reconstruct", "views", "-o", "prop.glb", *small, folder=tmp_path)
    mesh = trimesh.load(tmp_path / "prop.glb", force="mesh")
    mesh.merge_vertices(merge_tex=True, merge_norm=True)
    assert mesh.is_watertight and mesh.volume > 0
    z_up = mesh.vertices[:, [0, 2, 1]] * [1, -1, 1]
    assert abs(known_prop.distance(z_up)).mean() < 0.02
