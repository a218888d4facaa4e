"""The pipelines' stages as their usual libraries run them."""

from __future__ import annotations

import functools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from asd_convert.faces.graphs import landmarker_task
from asd_convert.learn.dbn import Dbn
from asd_convert.learn.fusion import Fusion
from asd_convert.learn.lstm import Lstm
from asd_convert.learn.streams import Streams
from asd_runtime.arrays import Array
from asd_runtime.bundle import Bundle
from asd_runtime.crop import Box
from asd_runtime.faces import Face
from asd_runtime.faces.mesh_features import blendshape_features, geometry_features
from asd_runtime.filters import Gabor
from asd_runtime.heads import Arrays, gated, standardised
from asd_runtime.manifest import Manifest

Finder = Callable[[Array], Face]
Head = Callable[[Arrays], int]
cv2.setNumThreads(1)


def decode(jpeg: bytes, reduction: int = 1) -> Array:
    flag = {1: cv2.IMREAD_COLOR, 4: cv2.IMREAD_REDUCED_COLOR_4}[reduction]
    return cv2.cvtColor(cv2.imdecode(np.frombuffer(jpeg, np.uint8), flag), cv2.COLOR_BGR2RGB)  # type: ignore[arg-type]


def mtcnn_package(*, tuned: bool) -> Finder:
    """Tuned, it gets a picture with a shorter side of 120. Raising `min_face_size` instead makes the package fail."""
    import mtcnn

    detector = mtcnn.MTCNN()

    def find(image: Array) -> Face:
        scale = 120 / min(image.shape[:2]) if tuned else 1
        small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) if scale < 1 else image
        faces = detector.detect_faces(small)
        x, y, width, height = np.array(max((face["box"] for face in faces), key=lambda box: box[2])) / scale
        return Face(Box(x, y, x + width, y + height))

    return find


def mediapipe_package(work: Path) -> Finder:
    environment, shared = work / "mediapipe", work / "frame.bin"
    if not environment.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", "mediapipe==0.10.21"], check=True)
    memory = np.memmap(shared, mode="w+", shape=4000 * 3000 * 3)
    command = [environment / "bin/python", Path(__file__).with_name("mediapipe_worker.py"), landmarker_task(), shared]
    worker: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def find(image: Array) -> Face:
        memory[: image.size] = image.ravel()
        worker.stdin.write(f"{image.shape[0]} {image.shape[1]}\n".encode())
        worker.stdin.flush()
        values = np.frombuffer(worker.stdout.read(8 * (478 * 3 + 52)))
        points = values[:-52].reshape(-1, 3)
        # No library has the paper's features, so both sides use ours.
        features = {"geometry": geometry_features(points), "blendshapes": blendshape_features(values[-52:])}
        return Face(Box(*points[:, :2].min(0), *points[:, :2].max(0)), points, features)

    return find


def crop_and_filter(manifest: Manifest, image: Array, box: Box) -> Array:
    left, top, right, bottom = (
        round(edge) for edge in box.grown(manifest.crop.margin).within((image.shape[1], image.shape[0]))
    )
    method = cv2.INTER_CUBIC if manifest.crop.interpolation == "bicubic" else cv2.INTER_AREA
    pixels: Any = cv2.resize(image[top:bottom, left:right], (manifest.crop.size,) * 2, interpolation=method)
    for name in manifest.filters.chain:
        if name == "log":
            pixels = 510 * cv2.log(1 + pixels.astype(np.float32) / 255)
        elif name == "median":
            pixels = cv2.medianBlur(pixels, 3)
        else:
            luma = cv2.cvtColor(pixels.astype(np.float32), cv2.COLOR_RGB2GRAY)
            magnitudes = [cv2.magnitude(*(cv2.filter2D(luma, -1, part) for part in pair)) for pair in _gabor_kernels()]
            pixels = pixels + np.mean(magnitudes, 0)[..., None]
    return pixels[None]


@functools.cache
def _gabor_kernels() -> list[list[Array]]:
    bank = Gabor()
    size, total = (
        (2 * bank.radius + 1,) * 2,
        np.exp(-(np.arange(-bank.radius, bank.radius + 1) ** 2) / (2 * bank.sigma**2)).sum() ** 2,
    )
    return [
        [
            cv2.getGaborKernel(size, bank.sigma, np.pi * step / bank.orientations, 1 / frequency, 1, phase, cv2.CV_32F)
            / float(total)
            for phase in (0, np.pi / 2)
        ]
        for frequency in bank.frequencies
        for step in range(bank.orientations)
    ]


def head(bundle: Bundle, bag: Any) -> Head:
    """The bundle's own weights in torch and scikit-learn. `bag` is the fitted BaggingClassifier, where there is one."""
    return torch.inference_mode()(
        {"svm": _svm, "ensemble": _ensemble, "gated": _gated}[bundle.manifest.head.kind](bundle, bag)
    )


def _load(module: torch.nn.Module, arrays: Arrays, prefix: str) -> None:
    own = {name.removeprefix(prefix): torch.tensor(array) for name, array in arrays.items() if name.startswith(prefix)}
    module.eval().load_state_dict(own, strict=False)


def _svm(bundle: Bundle, bag: Any) -> Head:
    arrays = bundle.head
    fusion = Fusion(arrays["fusion.first.weight"].shape[1], *arrays["fusion.second.weight"].shape[::-1], 2)  # type: ignore[call-arg]
    _load(fusion, arrays, "fusion.")
    bag.n_jobs = None
    return lambda inputs: int(
        bag.predict(standardised(arrays, "svm", fusion.fuse(*map(torch.tensor, inputs.values())).numpy()))[0]
    )


def _ensemble(bundle: Bundle, _: Any) -> Head:
    from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
    from sklearn.preprocessing import normalize

    arrays, classes = bundle.head, len(bundle.manifest.classes)
    lstm = Lstm(128, arrays["lstm.recurrent"].shape[1], classes, 0)
    cells = {
        "weight_ih_l0": arrays["lstm.input.weight"],
        "bias_ih_l0": arrays["lstm.input.bias"],
        "weight_hh_l0": arrays["lstm.recurrent"],
    }
    _load(lstm.cells, cells | {"bias_hh_l0": 0 * arrays["lstm.input.bias"]}, "")
    _load(lstm.eval(), arrays, "lstm.")
    dbn = Dbn([*arrays["dbn.0.weight"].shape[::-1], len(arrays["dbn.1.weight"])], classes)
    _load(dbn.layers, arrays, "dbn.")
    _load(dbn, arrays, "dbn.")
    alpha, sigma, offset, degree = arrays["hkelm.kernel"]

    def predict(inputs: Arrays) -> int:
        values = standardised(arrays, "features", inputs["cnn"])
        unit, centres = normalize(values), arrays["hkelm.centres"]
        kernel = alpha * rbf_kernel(unit, centres, 0.5 / sigma**2) + (1 - alpha) * polynomial_kernel(
            unit, centres, int(degree), 1, offset
        )
        logits = [
            lstm(torch.tensor(values).view(1, -1, 128)),
            dbn(torch.tensor(values)),
            torch.tensor(kernel @ arrays["hkelm.weights"]),
        ]
        return int((arrays["vote.weights"] @ torch.cat(logits).softmax(1).numpy()).argmax())

    return predict


def _gated(bundle: Bundle, _: Any) -> Head:
    arrays, spec = bundle.head, bundle.manifest.head
    model = Streams(
        {name: len(arrays[f"{name}.mean"]) for name in spec.inputs}, "cnn", len(bundle.manifest.classes), 0
    ).eval()
    _load(model.layers, arrays, "net0.")

    def predict(inputs: Arrays) -> int:
        scores = model(
            {name: torch.tensor(standardised(arrays, name, values)) for name, values in inputs.items()}
        ).softmax(1)
        return int(gated.decide(scores.numpy(), int(spec.options["threshold_class"]), arrays["thresholds"].item())[0])

    return predict


def pipeline(
    bundle: Bundle, find: Finder, backbones: dict[str, Callable[[Array], Array]], classify: Head, reduction: int = 1
) -> Callable[[bytes], str]:
    def run(jpeg: bytes) -> str:
        image = decode(jpeg, reduction)
        face = find(image)
        pixels = crop_and_filter(bundle.manifest, image, face.box)
        features = {role: route(pixels) for role, route in backbones.items()} | {
            name: own[None] for name, own in face.features.items()
        }
        return bundle.manifest.classes[classify(features)]

    return run
