"""Installing needs no compiler, on any Python that the package admits or its instructions pick."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

REPO = Path(__file__).parents[2]
ADMITTED = SpecifierSet(tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["requires-python"])
PYTHONS = [f"3.{minor}" for minor in range(20) if f"3.{minor}" in ADMITTED]


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
@pytest.mark.parametrize("platform", ["x86_64-manylinux_2_28", "x86_64-pc-windows-msvc"])
@pytest.mark.parametrize("python", PYTHONS)
def test_every_dependency_has_a_wheel(python, platform):
    target = ("--python", sys.executable, "--python-version", python, "--python-platform", platform)
    command = ("uv", "pip", "compile", "pyproject.toml", "--all-extras", "--only-binary", ":all:", *target)
    result = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert result.returncode == 0 and "torch==" in result.stdout, result.stderr


def test_every_uv_tool_install_names_an_admitted_python():
    """`uv run` and pip heed the upper limit by themselves. `uv tool install` does not for a wheel, or in older uv."""
    patterns = ("README.md", "docs/*.md", "blender_addon/*.py", "backend/**/*.py")
    texts = [file.read_text("utf-8") for pattern in patterns for file in REPO.glob(pattern)]
    commands = [command for text in texts for command in re.findall(r"uv tool install [^`\n]*", text)]
    assert commands
    for command in commands:
        python = re.search(r"--python (\S+)", command)
        assert python and python[1] in PYTHONS, command
