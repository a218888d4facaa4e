"""Pretrained files: from `ASD_EDGE_ASSETS`, then a cache, then the network."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from asd_convert.errors import WeightsError
from asd_convert.support.cache import cache_folder
from asd_convert.support.files import file_sha256
from asd_convert.support.progress import log
from asd_runtime.errors import brief


def find_asset(name: str, *other_folders: Path) -> Path | None:
    folders = [Path(folder)] if (folder := os.environ.get("ASD_EDGE_ASSETS")) else []
    return next((path for place in (*folders, *other_folders) if (path := place / name).is_file()), None)


def unavailable(name: str, source: str, error: BaseException | None) -> WeightsError:
    cause = f"the download failed: {brief(error)[:100]}" if error else "--offline forbids the download"
    return WeightsError(
        f"cannot get {name} from {source} ({cause}): put that file in the folder named by ASD_EDGE_ASSETS"
    )


def download(name: str, url: str, sha256: str, *, offline: bool) -> Path:
    if path := find_asset(name, cache_folder()):
        return _checked(path, sha256)
    if offline:
        raise unavailable(name, url, None)
    import pooch

    log.info("downloading %s", name)
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", name, cache_folder()))
    except (OSError, ValueError) as error:
        raise unavailable(name, url, error) from error


def hub_weights(repository: str, sha256: str, *, offline: bool) -> Path:
    """A model's safetensors file from Hugging Face. An empty `sha256` accepts any content."""
    name = f"{repository.partition('/')[2]}.safetensors"
    if path := find_asset(name):
        return _checked(path, sha256)
    from huggingface_hub import hf_hub_download

    with contextlib.suppress(OSError):
        return _checked(Path(hf_hub_download(repository, "model.safetensors", local_files_only=True)), sha256)
    source = f"huggingface.co/{repository} (model.safetensors)"
    if offline:
        raise unavailable(name, source, None)
    log.info("downloading %s", name)
    try:
        path = Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the HTTP client's errors pass through
        raise unavailable(name, source, error) from error
    return _checked(path, sha256)


def _checked(path: Path, sha256: str) -> Path:
    if sha256 and file_sha256(path) != sha256:
        raise WeightsError(f"{path} is not the published file (its SHA-256 differs): delete it and fetch it again")
    return path
