"""Run a single file with nothing but its engine and numpy.

This is also a program, for an emulated device: `python bare_engine.py FILE FORMAT FRAMES.npy` prints each frame's
outputs as a line of JSON.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.engines import import_engine

Runner = Callable[[Array], dict[str, Array]]


def open_file(content: bytes, file_format: str) -> Runner:
    """From uint8 [height, width, 3] to the outputs by name, on one thread."""
    engine = import_engine(file_format)
    if file_format == "tflite":
        signature = engine.Interpreter(model_content=content, num_threads=1).get_signature_runner()
        return lambda image: signature(image=image[None])
    options = engine.SessionOptions()
    options.intra_op_num_threads = 1
    session = engine.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda image: dict(zip(names, session.run(names, {"image": image[None]}), strict=True))


def main(path: str, file_format: str, frames: str) -> None:
    run = open_file(Path(path).read_bytes(), file_format)
    for frame in np.load(frames, mmap_mode="r"):
        print(json.dumps({name: values.tolist() for name, values in run(np.array(frame)).items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
