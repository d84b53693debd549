"""Model files from the Hugging Face cache, downloaded on first use. huggingface_hub is imported late: it is slow."""

import shutil
from pathlib import Path
from typing import Any, Literal

from orbitmesh_protocol.errors import OrbitmeshError

from ..events import Progress, Report

SV3D_REPO = "stabilityai/sv3d"
SV3D_PAGE = f"https://huggingface.co/{SV3D_REPO}"
ANSWER_TIMEOUT_S = 5.0


def sv3d_filename(model: str) -> str:
    return f"{model}.safetensors"


def sv3d_status(model: str, checkpoint: Path | None) -> Literal["ready", "download", "login"]:
    """What stands between this machine and SV3D's weights, judged without the network."""
    from huggingface_hub import get_token

    if checkpoint is not None:
        return "ready" if checkpoint.is_file() else "download"
    if cached(SV3D_REPO, sv3d_filename(model)):
        return "ready"
    return "download" if get_token() else "login"


def cached(repo: str, filename: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repo, filename)
    return Path(path) if isinstance(path, str) else None


def fetch(repo: str, filename: str, report: Report) -> Path:
    """The cached file, or a download that reports its bytes and stops when `report` raises."""
    if path := cached(repo, filename):
        return path
    try:
        return _download(repo, filename, report)
    except _Stopped as stopped:
        reason = stopped.args[0]
    except OrbitmeshError:
        raise
    except Exception as error:  # The hub's errors and its HTTP client's share no narrower base.
        raise OrbitmeshError(_explain(error, repo, filename)) from error
    raise reason


def fetch_again(repo: str) -> str:
    """The advice for a cached file that does not load."""
    return f"Run `uvx hf cache rm model/{repo}` to have it downloaded again."


class _Stopped(BaseException):
    """Carries a listener's exception past the hub's retries and our own error handling."""


def _download(repo: str, filename: str, report: Report) -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url

    # Xet transfers run in native threads that a listener cannot stop.
    constants.HF_HUB_DISABLE_XET = True
    # hf_hub_download retries a dead connection for minutes and lets the environment override its timeout.
    size = get_hf_file_metadata(hf_hub_url(repo, filename), timeout=ANSWER_TIMEOUT_S).size or 0
    _check_space(Path(constants.HF_HUB_CACHE), filename, size)

    class Bar:
        """As much of tqdm as the hub uses."""

        def __init__(self, **_: Any) -> None:
            self.done = 0

        def __enter__(self) -> "Bar":
            self.update(0)
            return self

        def __exit__(self, *_: object) -> None:
            return None

        def update(self, count: int) -> None:
            self.done += count
            try:
                report(Progress("download", self.done, size))
            except Exception as reason:
                raise _Stopped(reason) from None

    bar: Any = Bar
    return Path(hf_hub_download(repo, filename, tqdm_class=bar))


def _check_space(cache: Path, filename: str, size: int) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(cache).free
    if free < size:
        raise OrbitmeshError(
            f"{filename} needs {size / 1e9:.1f} GB, but {cache} has {free / 1e9:.1f} GB free. "
            "Make room, or set HF_HOME to a folder on another disk."
        )


def _explain(error: Exception, repo: str, filename: str) -> str:
    page = f"https://huggingface.co/{repo}"
    login = (
        f"accept the terms at {page}, then log in with a read token of the same account: run `hf auth login` "
        "(or `uvx hf auth login`), or set HF_TOKEN"
    )
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        return f"Hugging Face refused access to {filename} (HTTP {status}). To get it, {login}."
    if isinstance(error, OSError) and error.errno is not None:
        return (
            f"Could not save {filename} in the Hugging Face cache: {error}. "
            "Mend that, or set HF_HOME to another folder."
        )
    cause = f"HTTP {status}" if status else str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    advice = f" These weights are gated: {login}." if repo == SV3D_REPO else ""
    return f"Could not download {filename} from {page} ({cause}). Check the connection and try again.{advice}"
