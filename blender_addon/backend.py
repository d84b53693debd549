"""The connection to the backend, the local backend's process, and what to tell the artist about both."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import bpy

from orbitmesh_protocol.client import Client
from orbitmesh_protocol.errors import OrbitmeshError
from orbitmesh_protocol.keys import Address
from orbitmesh_protocol.messages import ServerInfo
from orbitmesh_protocol.options import ViewOptions

from . import preferences

_LOG_TAIL_BYTES = 2000


@dataclass(frozen=True)
class Status:
    headline: str
    icon: str
    advice: str = ""
    action: str = ""  # the button that mends it: "start", "preferences", "online" or "licence"
    page: str = ""


def find_program() -> str | None:
    named = preferences.program()
    if named:
        return shutil.which(bpy.path.abspath(named))
    # Blender started from a desktop icon often lacks the shell's PATH, and this is where uv and pipx install to.
    folders = [*os.get_exec_path(), str(Path.home() / ".local" / "bin")]
    return shutil.which("orbitmesh", path=os.pathsep.join(folders))


class Backend:
    def __init__(self) -> None:
        self.client: Client | None = None
        self._line = ""
        self._refusal = Status("Connecting…", "TIME")  # why there is no client
        self._process: subprocess.Popen | None = None
        self._exit_message = ""

    @property
    def connected(self) -> bool:
        return bool(self.client and self.client.connected)

    @property
    def can_stop(self) -> bool:
        return not preferences.address_line() and (self.connected or self._process is not None)

    def tick(self) -> None:
        line = preferences.address_line()
        if line != self._line:
            self.close()
        self._line = line
        self._choose(line)
        if self.client:
            self.client.tick()
        if self.connected:
            self._exit_message = ""
        if self._process and (code := self._process.poll()) is not None:
            self._process, self._exit_message = None, self._last_words() if code else ""

    def close(self) -> None:
        """A backend that we started is left running, so that its jobs outlive Blender."""
        if self.client:
            self.client.close()
        self.client = None

    def start(self) -> None:
        program = find_program()
        if not program:
            raise OrbitmeshError(self.status().advice)
        detach: dict = {"start_new_session": True}
        if sys.platform == "win32":
            detach = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
        try:
            with self._log().open("wb") as log:
                self._process = subprocess.Popen(
                    [program, "serve"], stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=Path.home(), **detach
                )
        except OSError as error:
            raise OrbitmeshError(f"{program} cannot be run ({error.strerror}). Check the preferences.") from None
        self._exit_message = ""

    def stop(self) -> None:
        if self.client and self.connected:
            self.client.stop_server()
        elif self._process:
            self._process.terminate()
            self._process = None

    def status(self) -> Status:
        client = self.client
        if not client:
            return self._refusal
        if client.server:
            return _server_status(client.server, client.address if preferences.address_line() else None)
        if self._process:
            return Status("Starting the backend…", "TIME")
        if not client.fault:
            return Status("Connecting…", "TIME")
        if preferences.address_line() or client.fault not in ("no_server", "lost"):
            return Status("Not connected", "ERROR", client.problem, "preferences")
        if self._exit_message:
            return Status("The backend stopped", "ERROR", self._exit_message, "start")
        if find_program():
            return Status("The backend is not running", "UNLINKED", action="start")
        if preferences.program():
            return Status("No backend", "ERROR", "The program named in the preferences is not there.", "preferences")
        advice = (
            "Install it by running `uv tool install --python 3.13 --torch-backend auto .` in the orbitmesh folder. "
            "Or, in the preferences, name the program or paste another machine's address."
        )
        return Status("The backend is not installed", "ERROR", advice, "preferences")

    def _choose(self, line: str) -> None:
        """Opens a client for this address, or closes the open one if the address may not be used."""
        try:
            address = Address.parse(line) if line else None
        except OrbitmeshError as error:
            self._refusal = Status("Not connected", "ERROR", str(error), "preferences")
        else:
            if not address or address.is_loopback or bpy.app.online_access:
                self.client = self.client or Client(address)
                return
            advice = f"To reach {address.place}, turn on Allow Online Access in Preferences > System."
            self._refusal = Status("Online access is off", "INTERNET_OFFLINE", advice, "online")
        self.close()

    def _log(self) -> Path:
        return preferences.user_folder() / "backend.log"

    def _last_words(self) -> str:
        lines = self._log().read_bytes()[-_LOG_TAIL_BYTES:].decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "It gave no reason. Run `orbitmesh doctor` in a terminal."


def _server_status(server: ServerInfo, remote: Address | None) -> Status:
    names = [device.name.removeprefix("NVIDIA ").removeprefix("GeForce ") for device in server.devices if device.name]
    if len(names) > 1 and len(set(names)) == 1:
        names = [f"{names[0]} x{len(names)}"]
    headline = f"{remote.host if remote else 'Connected'}: {', '.join(names) or 'starting up'}"
    weights = server.weights_of(ViewOptions.model)
    failed = next((device for device in server.devices if device.state == "failed"), None)
    if failed:
        return Status(headline, "ERROR", failed.problem)
    if problem := next((device.problem for device in server.devices if device.problem), None):
        return Status(headline, "ERROR", problem)
    if weights and weights.status == "login":
        where = "the backend's machine" if remote else "this machine"
        advice = f"SV3D's weights are missing. Accept their licence, then run `uvx hf auth login` on {where}."
        return Status(headline, "ERROR", advice, "licence", weights.page)
    if weights and weights.status == "download":
        advice = "The first job downloads SV3D's weights (9 GB). Their licence must be accepted first."
        return Status(headline, "LINKED", advice, "licence", weights.page)
    return Status(headline, "LINKED")
