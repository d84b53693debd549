"""Real Blenders, as `bpy` wheels in environments of their own. They have no pyzmq: the add-on must bring it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

REPO = Path(__file__).resolve().parents[1]
IN_BLENDER = REPO / "tests" / "addon" / "in_blender"
BLENDERS = {"4.2": ("3.11", "bpy==4.2.*"), "4.5": ("3.11", "bpy==4.5.*"), "newest": ("3.13", "bpy")}


class UnavailableError(Exception):
    pass


def blender_python(version, cache=REPO / ".cache" / "blender"):
    """The interpreter of that Blender, installed on first use (about 1 GB). Delete its folder to get a newer one."""
    folder = cache / version
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{version}.lock"):  # another test worker may want it too
        if not ((folder / "ready").exists() and python.exists()):
            _install(version, folder, python)
    return python


def _install(version, folder, python):
    uv = os.environ.get("UV") or shutil.which("uv")
    if not uv:
        raise UnavailableError(f"Blender {version} cannot be installed without uv.")
    python_version, wheel = BLENDERS[version]
    shutil.rmtree(folder, ignore_errors=True)
    for command in (
        [uv, "venv", "--quiet", "--no-project", "--python", python_version, folder],
        [uv, "pip", "install", "--quiet", "--python", python, wheel, "pytest"],
        [python, "-c", "import bpy"],
    ):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise UnavailableError(f"Blender {version} cannot be had here: {done.stderr[-600:]}")
    (folder / "ready").touch()


def build_zip(folder):
    subprocess.run([sys.executable, REPO / "build_addon.py", "-o", folder], check=True, stdout=subprocess.DEVNULL)
    return next(folder.glob("*.zip"))


def run_in_blender(python, arguments, addon_zip, folder, **variables):
    """Runs Python in a Blender with empty preferences, where `import extension` installs and enables the zip."""
    (folder / "blender").mkdir()
    env = os.environ | {
        "BLENDER_USER_RESOURCES": folder / "blender",
        "ORBITMESH_HOME": folder / "home",
        "ADDON_ZIP": addon_zip,
        "PYTHONPATH": IN_BLENDER,
        **variables,
    }
    return subprocess.run(
        [python, *arguments],
        env={name: str(value) for name, value in env.items()},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=500,
    )
