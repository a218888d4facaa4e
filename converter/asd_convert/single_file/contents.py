"""The texts that travel in a single file, and its checksum.

They follow the graph, which stays byte for byte as the gate ran it. In TFLite they are a zip archive, as that format's
own metadata tools expect. In ONNX they are `metadata_props`. Either file ends in the SHA-256 of all that comes before.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import dacite

from asd_convert.single_file.interface import LABELS, Interface
from asd_convert.support.files import PathLike, sha256
from asd_convert.support.lazy import LazyModule
from asd_runtime.archive import MANIFEST, open_regular
from asd_runtime.console import printable
from asd_runtime.errors import AsdError, BundleError, brief
from asd_runtime.limits import MAX_BUNDLE_BYTES
from asd_runtime.manifest import Manifest, to_json

if TYPE_CHECKING:
    import onnx
else:
    onnx = LazyModule("onnx")

_INTERFACE = "interface.json"  # one line of ASCII, so that a program without a parser for the format can find it
_INTERFACE_KEY = "asd_interface"
_DIGEST_LENGTH = 64
_TFLITE_IDENTIFIER = b"TFL3"
_ONNX_START = b"\x08"  # the tag of `ir_version`


@dataclass(frozen=True)
class SingleFile:
    content: bytes
    manifest: Manifest
    interface: Interface
    graph_bytes: dict[str, int]  # of each backbone


def with_texts(bare: SingleFile, card: str, notices: str) -> bytes:
    """The finished file, from one whose content is only its graph."""
    manifest = bare.manifest
    facts = {"classes": manifest.classes, **asdict(bare.interface), "graph_bytes": bare.graph_bytes}
    texts = {
        LABELS: "".join(f"{printable(name)}\n" for name in manifest.classes),
        _INTERFACE: json.dumps({_INTERFACE_KEY: facts}) + "\n",
        MANIFEST: to_json(asdict(manifest)).decode(),
        "MODEL_CARD.md": card,
        "NOTICES.txt": notices,
    }
    append = _with_properties if manifest.graph_format == "onnx" else _with_archive
    body = append(bare.content, texts, "0" * _DIGEST_LENGTH)[:-_DIGEST_LENGTH]
    return body + sha256(body).encode()


def is_single_file(path: PathLike) -> bool:
    """Whether the file starts as a TFLite or an ONNX file does. Its name does not matter."""
    try:
        with open_regular(path) as stream:
            start = stream.read(8)
    except OSError:
        return False
    return start[4:] == _TFLITE_IDENTIFIER or start.startswith(_ONNX_START)


def signature_path(path: PathLike) -> Path:
    return Path(f"{path}.sig")


def read_single_file(path: PathLike) -> SingleFile:
    """Raises BundleError unless the file is whole."""
    with open_regular(path) as stream:
        content = stream.read(MAX_BUNDLE_BYTES + 1)
    if content[-_DIGEST_LENGTH:] != sha256(content[:-_DIGEST_LENGTH]).encode():
        raise BundleError(
            f"{path} is damaged, or is a graph that asd-convert export did not write (its checksum does not match): "
            "copy it again, or export it again"
        )
    try:
        texts = _archived(content) if content[4:8] == _TFLITE_IDENTIFIER else _properties(content)
        facts = json.loads(texts[_INTERFACE])[_INTERFACE_KEY]
        manifest = Manifest.from_fields(json.loads(texts[MANIFEST]))
        return SingleFile(content, manifest, dacite.from_dict(Interface, facts), facts["graph_bytes"])
    except AsdError:
        raise
    except Exception as error:  # zip, protobuf and JSON readers each have their own kinds
        raise BundleError(f"{path} holds no readable description ({brief(error)}): export it again") from error


def _with_archive(graph: bytes, texts: Mapping[str, str], ending: str) -> bytes:
    stream = io.BytesIO(graph)
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "w") as archive:
        for name, text in texts.items():
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system = 3  # Unix, wherever it is written
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, text)
        archive.comment = ending.encode()
    return stream.getvalue()


def _with_properties(graph: bytes, texts: Mapping[str, str], ending: str) -> bytes:
    """Protobuf reads two messages in a row as one."""
    properties = onnx.ModelProto()
    onnx.helper.set_model_props(properties, {**texts, "sha256": ending})
    return graph + properties.SerializeToString()


def _archived(content: bytes) -> dict[str, str]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        stored = [entry for entry in archive.infolist() if entry.compress_type == zipfile.ZIP_STORED]
        return {entry.filename: archive.read(entry).decode() for entry in stored}


def _properties(content: bytes) -> dict[str, str]:
    return {entry.key: entry.value for entry in onnx.load_from_string(content).metadata_props}
