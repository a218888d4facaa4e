"""`inspect` and `head`: what a bundle holds."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asd_convert.support.files import PathLike, array_members, write_file
from asd_runtime.archive import read_archive
from asd_runtime.bundle import read_bundle
from asd_runtime.errors import AsdError
from asd_runtime.machine import memory_needed_mib
from asd_runtime.manifest import to_json


def inspect(bundle: PathLike) -> dict[str, Any]:
    """The manifest, with sizes and each graph's scheme. No graph is run."""
    opened = read_bundle(bundle)
    graphs = {
        name: {"scheme": "float", "int8_share": 0.0, "bytes": len(graph)} for name, graph in opened.face_graphs.items()
    }
    for role, graph in opened.backbone_graphs.items():
        facts = opened.manifest.about["backbones"][role]
        graphs[role] = {key: facts[key] for key in ("scheme", "int8_share", "multiply_adds")} | {"bytes": len(graph)}
    extras = {"bytes": os.path.getsize(bundle), "memory_mib": memory_needed_mib(opened), "signed": opened.signed}
    return (
        asdict(opened.manifest)
        | extras
        | {"graphs": graphs, "int8_share": opened.manifest.about.int8_share, "sha256": opened.sha256}
    )


def export_head(source: PathLike, folder: PathLike) -> list[Path]:
    """Write a bundle's or a checkpoint's head as .npy files and head.json. docs/heads.md gives the formulas."""
    from asd_convert.workflows.checkpoint import load_checkpoint

    if Path(folder).is_dir() and any(Path(folder).iterdir()):
        raise AsdError(f"{folder} is not empty, and older arrays would mix with these: give a new folder")
    if _is_checkpoint(source):
        checkpoint = load_checkpoint(source)
        classes, spec, arrays = checkpoint.classes, checkpoint.head.spec, checkpoint.head.arrays
    else:
        bundle = read_bundle(source)
        classes, spec, arrays = bundle.manifest.classes, bundle.manifest.head, bundle.head
    files = array_members(os.fspath(folder), arrays) | {
        f"{folder}/head.json": to_json({"classes": classes, **asdict(spec)})
    }
    for name, content in files.items():
        write_file(name, content)
    return [Path(name) for name in files]


def _is_checkpoint(path: PathLike) -> bool:
    try:
        return "checkpoint_version" in read_archive(path)[0]
    except Exception:
        return False  # read_bundle names the cause
