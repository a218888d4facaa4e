"""`asd-run`. Nothing here imports numpy, so `--help` answers at once, and `doctor` can report a broken install."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict
from queue import SimpleQueue

from asd_runtime.console import NOT_A_DIAGNOSIS, at_least, printable, run_command
from asd_runtime.limits import DETECT_EVERY
from asd_runtime.version import __version__

_SUMMARIES = {
    "predict": "Score photos.",
    "camera": "Score a camera's or a video's frames, and print JSON lines. SIGHUP reloads the bundle.",
    "bench": "Time each stage on this machine.",
    "inspect": "Tell which model a bundle holds, without running it.",
    "doctor": "Check this machine, and whether a bundle runs on it.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, by default the process's own, and return the exit code."""
    options = build_parser().parse_args(arguments)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its workers would only slow the start
    return run_command("asd-run", lambda: _run(options), verbose=options.verbose)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "asd-run", description="Run an asd-edge bundle on this CPU.", epilog=NOT_A_DIAGNOSIS
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    parsers = {}
    for name, summary in _SUMMARIES.items():
        parsers[name] = commands.add_parser(name, help=summary, description=summary)
        _add_common(parsers[name], name)
    _add_predict(parsers["predict"])
    _add_camera(parsers["camera"])
    _add_bench(parsers["bench"])
    return parser


def _add_common(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", nargs="?" if command == "doctor" else None)
    add("--json", action="store_true", help="print JSON")
    if command != "inspect":
        add("--threads", type=at_least(1), metavar="N", help="default: the usable cores, up to 4")
    add("--trusted-key", action="append", metavar="FILE", help="refuse a bundle that no such key signed")
    add("--verbose", action="store_true", help="show the engine's own messages")


def _add_scoring(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--all-faces", action="store_true", help="give a result for every face")
    add("--min-confidence", type=score, default=0.0, metavar="SCORE", help="from 0 to 1; below it, say unsure")


def _add_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a photo, or a folder of photos")
    _add_scoring(parser)
    parser.add_argument("--draw", metavar="PATH", help="draw boxes and labels: into a folder, or one .jpg or .png file")


def _add_camera(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", help="picamera2, a V4L2 device or a video file; default: picamera2 if installed, else /dev/video0")
    add("--size", type=at_least(16), nargs=2, default=(640, 480), metavar=("WIDTH", "HEIGHT"), help="default: 640 480")
    _add_scoring(parser)
    searches = "frames between full searches, which notice who enters; default: %(default)s"
    add("--detect-every", type=at_least(1), default=DETECT_EVERY, metavar="N", help=searches)
    add("--no-smoothing", action="store_true", help="give each frame's own scores and label")
    add("--frames", type=at_least(1), metavar="N", help="stop after this many frames")
    add("--realtime", action="store_true", help="play a file at its own speed, dropping frames as a camera would")
    add("--draw", metavar="FILE", help="write an .mp4, .mov or .mkv video with boxes and labels drawn")


def _add_bench(parser: argparse.ArgumentParser) -> None:
    inputs = parser.add_mutually_exclusive_group()
    inputs.add_argument("paths", metavar="PHOTO", nargs="*", default=[], help="default: a drawn face")
    inputs.add_argument("--source", help="time the frames of picamera2, a V4L2 device or a video file")
    parser.add_argument("--runs", type=at_least(1), default=50, metavar="N", help="default: 50")


def score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def _run(options: argparse.Namespace) -> int:
    if options.command == "doctor":
        return _doctor(options)
    if options.command == "camera":
        options.reloads = _reload_requests()  # before the slow imports, during which SIGHUP would still kill
    return getattr(importlib.import_module("asd_runtime.commands"), options.command)(options)


def _reload_requests() -> SimpleQueue[bool]:
    requests: SimpleQueue[bool] = SimpleQueue()  # unlike a lock, it is safe in a signal handler
    if hasattr(signal, "SIGHUP"):  # Windows has none
        signal.signal(signal.SIGHUP, lambda *_: requests.put(True))
    return requests


def _doctor(options: argparse.Namespace) -> int:
    doctor = importlib.import_module("asd_runtime.doctor")  # it takes longer to import than --help may
    findings = doctor.examine(options.bundle, options.threads, options.trusted_key)
    if options.json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}))
    else:
        for finding in findings:
            remedy = f": {finding.remedy}" if finding.remedy else ""
            print(printable(f"{finding.level:<8}{finding.text}{remedy}"))
    return int(any(finding.level == "problem" for finding in findings))


if __name__ == "__main__":
    sys.exit(main())
