"""The token, the keys that follow from it, and how a client on the server's own account finds both."""

import hashlib
import os
import re
import secrets
import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from zmq.utils import z85

from . import codec
from .errors import OrbitmeshError
from .job_spec import ID_DIGITS, is_id

LOCAL = "local"  # stands for the address of this account's server
LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 7421
WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}

_TOKEN = "[0-9a-f]{64}"
_RECORD_FORMAT = 1


def split_host_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f]*:[0-9A-Fa-f:.]+)\]|([A-Za-z0-9][A-Za-z0-9._-]*)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise OrbitmeshError(f"A backend's place is written HOST:PORT, such as {LOOPBACK}:{DEFAULT_PORT}.")
    return match[1] or match[2], int(match[3])


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Address:
    """Where a backend is, and the secret that opens it. Only `line()` reveals the token."""

    token: str = field(repr=False)
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Reads `orbitmesh://TOKEN@HOST:PORT`. Errors never repeat the text."""
        match = re.fullmatch(r"orbitmesh://([^@]*)@([^/]*)/?", text.strip().strip("\"'`"))
        if not match or not re.fullmatch(_TOKEN, match[1]):
            raise OrbitmeshError(
                "That is not a whole backend address. Run `orbitmesh address` on the backend's machine "
                "and paste the line that it prints: orbitmesh://TOKEN@HOST:PORT."
            )
        return cls(match[1], *split_host_port(match[2]))

    def line(self) -> str:
        return f"orbitmesh://{self.token}@{self.place}"

    @property
    def place(self) -> str:
        """HOST:PORT, safe to show."""
        return join_host_port(self.host, self.port)

    @property
    def is_loopback(self) -> bool:
        """Whether reaching it needs no network, and so no leave from Blender's online-access setting."""
        return bool(re.fullmatch(r"localhost|::1|127(\.[0-9]{1,3}){3}", self.host))


def hide_token(text: str) -> str:
    """For messages that repeat what was typed, where an address may have been put in the wrong place."""
    return re.sub(f"{_TOKEN}(?=@)", "TOKEN", text)


def key_pair(token: str, role: str) -> tuple[bytes, bytes]:
    """The public and the secret CURVE key of the "server" or the "client"."""
    secret = z85.encode(hashlib.sha256(f"orbitmesh {role} {token}".encode()).digest())
    return zmq.curve_public(secret), secret


def default_home() -> Path:
    """The folder with this account's token. Blender and a shell must agree on it, so it ignores XDG variables."""
    return Path(os.environ.get("ORBITMESH_HOME") or Path.home() / ".orbitmesh")


def _write_private(path: Path, text: str, replace: bool = True) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent)  # readable by its owner alone
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        if replace or not path.exists():
            Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def read_token(home: Path) -> str | None:
    path = home / "token"
    try:
        token = path.read_text(errors="replace").strip()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise OrbitmeshError(f"Cannot read the token file {path}: {error.strerror}.") from None
    if not re.fullmatch(_TOKEN, token):
        raise OrbitmeshError(f"The token file {path} is damaged. Run `orbitmesh new-token` to replace it.")
    return token


def make_token(home: Path, replace: bool = False) -> str:
    """This account's token, generated if there is none or if `replace` is set."""
    path = home / "token"
    try:
        if replace or not path.exists():
            _write_private(path, secrets.token_hex(32) + "\n", replace)
        path.chmod(0o600)
    except OSError as error:
        raise OrbitmeshError(f"Cannot write the token file {path}: {error.strerror}.") from None
    return read_token(home) or make_token(home)


def client_id(home: Path) -> str:
    """The name by which a backend knows this account's jobs, from Blender and the command line alike."""
    path = home / "client"
    with suppress(OSError):
        if not path.exists():
            _write_private(path, secrets.token_hex(ID_DIGITS // 2) + "\n", replace=False)
        if is_id(stored := path.read_text(errors="replace").strip()):
            return stored
    # A home that cannot be written must not keep anyone from a backend.
    return hashlib.sha256(os.fsencode(f"{socket.gethostname()} {home}")).hexdigest()[:ID_DIGITS]


@dataclass(frozen=True)
class LocalServer:
    """What a running server leaves in the home folder for clients on its own account."""

    host: str
    port: int
    stop_key: str = field(repr=False)
    format: int = _RECORD_FORMAT

    @classmethod
    def read(cls, home: Path) -> "LocalServer | None":
        try:
            record = codec.from_json(cls, (home / "server.json").read_bytes())
        except (OSError, OrbitmeshError):
            return None
        return record if record.format == _RECORD_FORMAT else None

    def write(self, home: Path) -> None:
        _write_private(home / "server.json", codec.to_json(self))

    def remove(self, home: Path) -> None:
        if LocalServer.read(home) == self:
            (home / "server.json").unlink(missing_ok=True)


def local_address(home: Path | None = None) -> Address | None:
    """Where this account's server said that it listens, or None if none is running."""
    home = home or default_home()
    record = LocalServer.read(home)
    token = record and read_token(home)
    if not record or not token:
        return None
    return Address(token, WILDCARDS.get(record.host, record.host), record.port)
