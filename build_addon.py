"""Builds dist/orbitmesh-VERSION.zip: one Blender extension for Windows, macOS and Linux, with pyzmq inside.

Needs only Python and pip.
"""

import argparse
import base64
import hashlib
import io
import json
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

REPO = Path(__file__).resolve().parent
ADDON = REPO / "blender_addon"
PROTOCOL = REPO / "shared_protocol" / "orbitmesh_protocol"
MANIFEST = "blender_manifest.toml"

PYZMQ = "pyzmq==27.3.0"
PYTHONS = ("3.11", "3.13")  # Blender 4.2 to 5.0, and 5.1 onwards
# The macOS wheel is universal, so it serves both of Blender's macOS platforms.
WHEEL_PLATFORMS = ("manylinux_2_28_x86_64", "win_amd64", "win_arm64", "macosx_11_0_arm64")


def pyzmq_wheel(python: str, platform: str) -> Path:
    folder = REPO / ".cache" / "wheels" / PYZMQ.replace("==", "-") / f"{python}-{platform}"
    if not any(folder.glob("*.whl")):
        target = ["--python-version", python, "--platform", platform, "--dest", str(folder)]
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        if subprocess.run([*command, *target, PYZMQ]).returncode:
            sys.exit(f"pip could not download {PYZMQ} for {platform}. Its reason is above.")
    return next(folder.glob("*.whl"))


def zipped(files: dict[str, bytes]) -> bytes:
    """The same files always give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def sources(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*.py"))}


def protocol_wheel(version: str) -> tuple[str, bytes]:
    """Our shared package as a wheel.

    Its name lists each Python, because Blender takes pyzmq's abi3 wheel for "Python 3", drops that beside the 3.11
    one, and would then refuse the zip on 3.13. Its version follows its content, because Blender does not unpack a
    version that it has unpacked before.
    """
    files = {f"{PROTOCOL.name}/{name}": data for name, data in sources(PROTOCOL).items()}
    version += "+" + hashlib.sha256(zipped(files)).hexdigest()[:8]
    tags = ["py" + python.replace(".", "") for python in PYTHONS]
    info = f"{PROTOCOL.name}-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {PROTOCOL.name}\nVersion: {version}\n".encode()
    header = "Wheel-Version: 1.0\nGenerator: build_addon\nRoot-Is-Purelib: true\n"
    files[f"{info}/WHEEL"] = (header + "".join(f"Tag: {tag}-none-any\n" for tag in tags)).encode()
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    return f"{PROTOCOL.name}-{version}-{'.'.join(tags)}-none-any.whl", zipped(files)


def build(folder: Path) -> Path:
    version = runpy.run_path(str(PROTOCOL / "__init__.py"))["__version__"]
    pyzmq = [pyzmq_wheel(python, platform) for python in PYTHONS for platform in WHEEL_PLATFORMS]
    named = [protocol_wheel(version), *((path.name, path.read_bytes()) for path in pyzmq)]
    wheels = {f"wheels/{name}": data for name, data in named}
    listed = json.dumps([f"./{name}" for name in wheels], indent=2)
    manifest = f'version = "{version}"\nwheels = {listed}\n'.encode() + (ADDON / MANIFEST).read_bytes()

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"orbitmesh-{version}.zip"
    path.write_bytes(zipped({MANIFEST: manifest, **sources(ADDON), **wheels}))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=REPO / "dist", help="the folder to write to")
    print(build(parser.parse_args().output))
    print("In Blender: Edit > Preferences > Get Extensions > the menu at the top right > Install from Disk.")
