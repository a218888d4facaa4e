"""python -m benchmarks.build FOLDER DATA RECIPE [CNN]: build one recipe, and keep what the peers need."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from unittest import mock

import joblib

from asd_convert import cli
from asd_runtime.machine import peak_memory_mib


def command(folder: Path, data: str, recipe: str, cnn: str = "") -> list[str]:
    arguments = ["build", recipe, "--data", data, "-o", str(folder / "tflite.asd")]
    if cnn == "nasnet-mobile":  # with random weights only the time means anything, so the gate is opened wide
        return [*arguments, "--weights", "cnn=random", "--max-error", "10", "--min-agreement", "0"]
    return [*arguments, *(["--set", f"cnn={cnn}"] if cnn else [])]


def main(folder: Path, *options: str) -> int:
    start = time.perf_counter()
    from asd_convert.learn import svm_arrays

    with mock.patch.object(svm_arrays, "svm_head", wraps=svm_arrays.svm_head) as spy:
        status = cli.main(command(folder, *options))
    record = {"seconds": time.perf_counter() - start, "peak_mib": peak_memory_mib()}
    if not status:
        joblib.dump(spy.call_args and spy.call_args.args[0], folder / "bag.joblib")
        (folder / "build.json").write_text(json.dumps(record))
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), *sys.argv[2:]))
