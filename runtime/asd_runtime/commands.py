"""The `asd-run` commands that need numpy."""

from __future__ import annotations

import itertools
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asd_runtime.bench import bench as time_stages
from asd_runtime.bundle import read_bundle
from asd_runtime.camera import open_frames
from asd_runtime.console import RANDOM_WEIGHTS, printable
from asd_runtime.drawing import PictureWriter, VideoWriter
from asd_runtime.errors import PhotoError
from asd_runtime.folders import find_photos
from asd_runtime.model import Model, load
from asd_runtime.reloading import Reloader
from asd_runtime.result import Result
from asd_runtime.stream import Stream

_FEW_PHOTOS = 4  # for each thread: so few are done before the workers' own engines would have loaded


def predict(options: Namespace) -> int:
    entries = list(_entries(options.paths))
    photos = [entry for entry in entries if isinstance(entry, str)]
    failed = False
    with _load(options) as model:
        writer = PictureWriter(options.draw, photos) if options.draw else None
        scored = _scored(model, photos, options.all_faces)
        for entry in entries:
            results = (next(scored) or [Result("no_face", entry)]) if isinstance(entry, str) else [entry]
            if options.json:
                _print_json(results, model)
            else:
                _print_text(results, with_boxes=options.all_faces)
            if results[0].status == "error":
                failed = True
            elif writer:
                writer.write(str(entry), results)
    return int(failed)


def camera(options: Namespace) -> int:
    stream = Stream(all_faces=options.all_faces, detect_every=options.detect_every, smooth=not options.no_smoothing)
    with suppress(KeyboardInterrupt), ExitStack() as stack:  # a signal is the normal way to stop
        frames = open_frames(options.source, tuple(options.size), realtime=options.realtime)
        stack.callback(frames.close)
        writer = stack.enter_context(closing(VideoWriter(options.draw, options.source))) if options.draw else None
        reloader = stack.enter_context(closing(Reloader(lambda: _load(options), _report, options.reloads)))
        for frame in itertools.islice(frames, options.frames):
            model = reloader.model  # read once, so that a line names the model that scored it
            results = model.predict_frame(frame.pixels, stream, channels="bgr") or [Result("no_face")]
            _print_json(results, model, frame=frame.number, time=frame.time)
            if writer:
                writer.write(frame, results)
    return 0


def bench(options: Namespace) -> int:
    report = time_stages(
        options.bundle,
        [Path(photo) for path in options.paths for photo in _photos(path)],
        source=options.source,
        runs=options.runs,
        threads=options.threads,
        trusted_key=options.trusted_key,
        show=lambda line: print(line, file=sys.stderr),
    )
    print(json.dumps(asdict(report)) if options.json else "\n".join(report.lines()))
    return 0


def inspect(options: Namespace) -> int:
    bundle = read_bundle(options.bundle, options.trusted_key)
    manifest = bundle.manifest
    facts = {
        "model_version": manifest.model_version,
        "sha256": bundle.sha256,
        "signed": bundle.signed,
        "signature_checked": bool(options.trusted_key),
        "recipe": manifest.recipe,
        "classes": manifest.classes,
        "scores": manifest.head.scores,
        "face_stage": manifest.face.stage,
        "graph_format": manifest.graph_format,
        "precision": manifest.about.precision,
        "target": manifest.target,
        "needs_runtime": manifest.needs_runtime,
        "random_weights": manifest.random_weights,
    }
    if options.json:
        print(json.dumps(facts))
    else:
        for name, value in facts.items():
            print(printable(f"{name.replace('_', ' '):<19}{_in_words(value)}"))
    return 0


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value)
    return "none" if value is None else str(value)


def _load(options: Namespace) -> Model:
    model = load(
        options.bundle, options.threads, trusted_key=options.trusted_key, min_confidence=options.min_confidence
    )
    if model.manifest.random_weights:
        print(RANDOM_WEIGHTS, file=sys.stderr)
    return model


def _photos(path: str) -> list[str]:
    photos = [str(photo) for photo in find_photos(Path(path))] if os.path.isdir(path) else [path]
    if not photos:
        raise PhotoError(f"the folder {path} holds no photos: check the path")
    return photos


def _entries(paths: list[str]) -> Iterator[str | Result]:
    """Each photo, and in its place the error of a folder that has none."""
    for path in paths:
        try:
            yield from _photos(path)
        except PhotoError as error:
            yield Result("error", path, error=str(error))


def _scored(model: Model, photos: list[str], all_faces: bool) -> Iterator[list[Result]]:
    if len(photos) > _FEW_PHOTOS * model.threads:
        yield from model.predict_many_faces(photos) if all_faces else ([one] for one in model.predict_many(photos))
        return
    for photo in photos:
        try:
            yield model.predict_faces(photo) if all_faces else [model.predict(photo)]
        except PhotoError as error:
            yield [Result("error", photo, error=str(error))]


def _print_json(results: list[Result], model: Model, **extra: Any) -> None:
    origin = {"model_version": model.manifest.model_version, "bundle_sha256": model.sha256}
    lines = "".join(result.to_json(**extra, **origin) + "\n" for result in results)
    sys.stdout.write(lines)  # one write, so that a signal cannot split a line
    sys.stdout.flush()


def _print_text(results: list[Result], with_boxes: bool) -> None:
    for result in results:
        if result.error:
            _report(f"{result.file}: {result.error}")
            continue
        line = f"{result.file}: {result.label or result.status}"
        if result.scores:
            line += f" ({', '.join(f'{name} {score:.2f}' for name, score in result.scores.items())})"
        if with_boxes and result.face:
            line += f" at {' '.join(f'{edge:.0f}' for edge in result.face)}"
        print(printable(line), flush=True)


def _report(line: str) -> None:
    sys.stderr.write(printable(f"asd-run: {line}") + "\n")
