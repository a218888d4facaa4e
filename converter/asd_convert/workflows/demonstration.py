"""`demo`: the whole job on drawn faces."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from asd_convert.pictures.synthetic import write_faces
from asd_convert.support.files import PathLike
from asd_convert.support.progress import log
from asd_convert.workflows.exporting import ExportResult, build
from asd_runtime import load
from asd_runtime.bench import BenchReport, bench
from asd_runtime.errors import AsdError
from asd_runtime.folders import find_photos

NOTICE = (
    "The demo's faces are drawn by a program. Its data is synthetic, so its accuracy says nothing about real photos."
)
_QUICKER = {"augment_to": 300, "fine_tune_epochs": 10}  # drawn faces are soon learnt
_MARKER = "README.txt"


@dataclass(frozen=True)
class DemoResult:
    build: ExportResult
    predictions: list[dict[str, str | None]]
    accuracy: float
    bench: BenchReport
    synthetic: bool = True


def demo(folder: PathLike = "asd-demo", *, offline: bool = False) -> DemoResult:
    """Draw faces, build the `compact` recipe on them, then score and time new faces.

    Args:
        folder: Where the faces and the bundle go. No file of yours in it is overwritten.
        offline: Fail instead of downloading the pretrained weights.
    """
    folder = Path(folder)
    taken = [name for name in ("faces", "held-out", "model.asd", _MARKER) if (folder / name).exists()]
    if taken and not (_MARKER in taken and (folder / _MARKER).read_bytes() == NOTICE.encode()):
        raise AsdError(f"the demo would overwrite {folder / taken[0]}: choose another folder with -o")
    log.info(NOTICE)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_bytes(NOTICE.encode())
    data = write_faces(folder / "faces", range(50))
    photos = list(find_photos(write_faces(folder / "held-out", range(100, 106)).parent))
    built = build("compact", data, folder / "model.asd", settings=_QUICKER, offline=offline)
    with load(built.bundle) as model:
        predictions = [
            {"file": result.file, "drawn": photo.parent.name, "label": result.label}
            for photo, result in zip(photos, model.predict_many(photos), strict=True)
        ]
    accuracy = sum(row["drawn"] == row["label"] for row in predictions) / len(predictions)
    timed = replace(bench(built.bundle, photos), peak_memory_mib=None)  # this process's peak is the build's
    return DemoResult(built, predictions, accuracy, timed)
