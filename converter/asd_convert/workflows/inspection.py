"""`inspect` and `head`: what a bundle holds."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asd_convert.heads import Fitted
from asd_convert.heads.privacy import holds_training_rows, without_training_rows
from asd_convert.single_file.contents import is_single_file, read_single_file, signature_path
from asd_convert.support.files import PathLike, array_members, sha256, write_file
from asd_convert.support.progress import log
from asd_convert.workflows.checkpoint import load_checkpoint
from asd_runtime.about import About, TrainingRecord
from asd_runtime.archive import read_archive
from asd_runtime.bundle import read_bundle
from asd_runtime.errors import AsdError
from asd_runtime.machine import memory_needed_mib
from asd_runtime.manifest import to_json


def inspect(bundle: PathLike) -> dict[str, Any]:
    """Describe a bundle or a single file without running it.

    Args:
        bundle: The bundle's file.

    Returns:
        What `asd-convert inspect --json` prints: the manifest, the file's size and hash, and each graph's scheme.

    Example:
        >>> inspect("model.asd")["about"]["gate"]["agreement"]
    """
    if is_single_file(bundle):
        return _inspect_single_file(bundle)
    opened = read_bundle(bundle)
    about = opened.manifest.about
    graphs = {
        name: {"scheme": "float", "int8_share": 0.0, "bytes": len(graph)} for name, graph in opened.face_graphs.items()
    }
    graphs |= _backbone_facts(about, {role: len(graph) for role, graph in opened.backbone_graphs.items()})
    return asdict(opened.manifest) | {
        "bytes": os.path.getsize(bundle),
        "sha256": opened.sha256,
        "memory_mib": memory_needed_mib(opened),
        "signed": opened.signed,
        "graphs": graphs,
        "int8_share": about.int8_share,
    }


def _inspect_single_file(path: PathLike) -> dict[str, Any]:
    file = read_single_file(path)
    about = file.manifest.about
    return asdict(file.manifest) | {
        "interface": asdict(file.interface),
        "bytes": len(file.content),
        "sha256": sha256(file.content),
        "signed": signature_path(path).is_file(),
        "graphs": _backbone_facts(about, file.graph_bytes),
        "int8_share": about.int8_share,
    }


def _backbone_facts(about: About, sizes: dict[str, int]) -> dict[str, dict[str, Any]]:
    return {
        role: {
            "scheme": backbone.scheme,
            "int8_share": backbone.int8_share,
            "multiply_adds": backbone.multiply_adds,
            "bytes": sizes[role],
        }
        for role, backbone in about.backbones.items()
    }


def export_head(source: PathLike, folder: PathLike, *, keep_training_vectors: bool = False) -> list[Path]:
    """Write a head as .npy files and head.json. docs/heads.md gives the formulas that read them.

    Args:
        source: A bundle or a checkpoint.
        folder: A new or empty folder.
        keep_training_vectors: Write an imported or older head's own support vectors or centres, which reveal its
            training photos, to files that only their owner can read. Otherwise a head that imitates it is written.

    Returns:
        The files that were written.

    Example:
        >>> export_head("model.asd", "head")
    """
    if Path(folder).is_dir() and any(Path(folder).iterdir()):
        raise AsdError(f"{folder} is not empty, and older arrays would mix with these: give a new folder")
    classes, head, training = _read_head(source)
    if holds_training_rows(head.spec) and not keep_training_vectors:
        log.warning(
            "the head holds features of its training photos, so one that imitates it is written; labels near a class "
            "boundary may differ, and --keep-training-vectors writes the original"
        )
        head = without_training_rows(head, training.photo_count)
    files = array_members(os.fspath(folder), head.arrays)
    files[f"{os.fspath(folder)}/head.json"] = to_json({"classes": classes, **asdict(head.spec)})
    for name, content in files.items():
        write_file(name, content, private=holds_training_rows(head.spec))
    return [Path(name) for name in files]


def _read_head(source: PathLike) -> tuple[list[str], Fitted, TrainingRecord]:
    if _is_checkpoint(source):
        checkpoint = load_checkpoint(source)
        return checkpoint.classes, checkpoint.head, checkpoint.training
    bundle = read_bundle(source)
    return bundle.manifest.classes, Fitted(bundle.manifest.head, bundle.head), bundle.manifest.about.training


def _is_checkpoint(path: PathLike) -> bool:
    try:
        return "checkpoint_version" in read_archive(path)[0]
    except Exception:
        return False  # read_bundle names the cause
