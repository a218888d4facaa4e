"""`asd-run`. Each command imports what it needs, so that `--help` answers at once."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from asd_runtime.console import NOT_A_DIAGNOSIS, RANDOM_WEIGHTS, at_least, printable, run_command
from asd_runtime.errors import PhotoError
from asd_runtime.version import __version__

if TYPE_CHECKING:
    from asd_runtime import Model, Result
    from asd_runtime.arrays import Array


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its workers would only slow the start
    return run_command("asd-run", lambda: options.run(options), verbose=options.verbose)


def build_parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--json", action="store_true", help="print JSON")
    common.add_argument("--threads", type=at_least(1), metavar="N", help="default: the usable cores, up to 4")
    common.add_argument(
        "--trusted-key", action="append", metavar="FILE", help="refuse a bundle that no such key signed"
    )
    common.add_argument("--verbose", action="store_true", help="show the engine's own messages")
    parser = argparse.ArgumentParser(
        "asd-run", description="Run an asd-edge bundle on this CPU.", epilog=NOT_A_DIAGNOSIS
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {}
    for run in (predict, bench, camera, doctor):
        parsers[run] = commands.add_parser(run.__name__, parents=[common], help=run.__doc__, description=run.__doc__)
        parsers[run].add_argument("bundle", metavar="BUNDLE", nargs="?" if run is doctor else None)
        parsers[run].set_defaults(run=run)
    parsers[predict].add_argument("paths", metavar="PATH", nargs="+", help="a photo, or a folder of photos")
    inputs = parsers[bench].add_mutually_exclusive_group()
    inputs.add_argument("paths", metavar="PHOTO", nargs="*", default=[], help="default: a drawn face")
    inputs.add_argument("--source", help="time the frames of picamera2, a V4L2 device or a video file")
    parsers[bench].add_argument("--runs", type=at_least(1), default=50, metavar="N", help="default: 50")
    add = parsers[camera].add_argument
    add("--source", help="picamera2, a V4L2 device or a video file; default: picamera2 if installed, else /dev/video0")
    add("--size", type=at_least(16), nargs=2, default=(640, 480), metavar=("WIDTH", "HEIGHT"), help="default: 640 480")
    add("--detect-every", type=at_least(1), default=10, metavar="N", help="frames between full searches; default: 10")
    add("--frames", type=at_least(1), metavar="N", help="stop after this many results")
    add("--realtime", action="store_true", help="play a file at its own speed, dropping frames as a camera would")
    return parser


def predict(options: argparse.Namespace) -> int:
    """Score photos."""
    failed = False
    with _load(options) as model:
        for result in _results(model, options.paths):
            failed |= result.status == "error"
            if options.json:
                print(result.to_json(), flush=True)
            elif result.error:
                print(printable(f"asd-run: {result.file}: {result.error}"), file=sys.stderr)
            else:
                scores = ", ".join(f"{name} {score:.2f}" for name, score in (result.scores or {}).items())
                print(
                    printable(f"{result.file}: " + (f"{result.label} ({scores})" if scores else result.status)),
                    flush=True,
                )
    return int(failed)


def bench(options: argparse.Namespace) -> int:
    """Time each stage on this machine."""
    from asd_runtime.bench import bench

    photos = [Path(photo) for path in options.paths for photo in _photos(path)]
    settings = {name: getattr(options, name) for name in ("source", "runs", "threads", "trusted_key")}
    report = bench(options.bundle, photos, show=lambda line: print(line, file=sys.stderr), **settings)
    print(json.dumps(asdict(report)) if options.json else "\n".join(report.lines()))
    return 0


def camera(options: argparse.Namespace) -> int:
    """Score a camera's or a video's frames, and print a JSON line for each."""
    from asd_runtime.camera import open_frames

    source = open_frames(options.source, tuple(options.size), realtime=options.realtime)
    with suppress(KeyboardInterrupt), _load(options) as model, closing(source):  # a signal is the normal way to stop
        numbers = []

        def pixels() -> Iterator[Array]:
            for frame in itertools.islice(source, options.frames):
                numbers.append(frame.number)
                yield frame.pixels

        for result in model.track(pixels(), channels="bgr", detect_every=options.detect_every):
            sys.stdout.write(result.to_json(frame=numbers.pop()) + "\n")  # one write, so a signal cannot split a line
            sys.stdout.flush()
    return 0


def doctor(options: argparse.Namespace) -> int:
    """Check this machine, and whether a bundle runs on it."""
    from asd_runtime.doctor import examine

    findings = examine(options.bundle, options.threads, options.trusted_key)
    if options.json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}))
    else:
        for finding in findings:
            print(printable(f"{finding.level:<8}{finding.text}" + (f": {finding.remedy}" if finding.remedy else "")))
    return int(any(finding.level == "problem" for finding in findings))


def _load(options: argparse.Namespace) -> Model:
    from asd_runtime.model import load

    model = load(options.bundle, options.threads, trusted_key=options.trusted_key)
    if model.manifest.random_weights:
        print(RANDOM_WEIGHTS, file=sys.stderr)
    return model


def _photos(path: str) -> list[str]:
    from asd_runtime.photo import find_photos

    photos = [str(photo) for photo in find_photos(Path(path))] if os.path.isdir(path) else [path]
    if not photos:
        raise PhotoError(f"the folder {path} holds no photos: check the path")
    return photos


def _results(model: Model, paths: list[str]) -> Iterator[Result]:
    from asd_runtime.result import Result

    entries: list[str | Result] = []
    for path in paths:
        try:
            entries += _photos(path)
        except PhotoError as error:
            entries.append(Result("error", path, error=str(error)))
    photos = [entry for entry in entries if isinstance(entry, str)]
    # A few photos are done before the workers' own engines would have loaded.
    results = model.predict_many(photos) if len(photos) > 4 * model.threads else model.track(photos, detect_every=1)
    return (next(results) if isinstance(entry, str) else entry for entry in entries)


if __name__ == "__main__":
    sys.exit(main())
