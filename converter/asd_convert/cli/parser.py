"""`asd-convert`: its commands and their options."""

from __future__ import annotations

import argparse
from typing import Any

from asd_convert.backbones.registry import BACKBONES
from asd_convert.conversion.defaults import MAX_ERROR, MIN_AGREEMENT
from asd_convert.conversion.options import AUTO
from asd_convert.conversion.targets import DEFAULT_TARGET, PRECISIONS, TARGETS
from asd_runtime.console import NOT_A_DIAGNOSIS, at_least
from asd_runtime.version import __version__


def _pair(text: str) -> tuple[str, str]:
    key, sign, value = text.partition("=")
    if not (key and sign):
        raise argparse.ArgumentTypeError(f"{text!r} must have the form NAME=VALUE")
    return key.strip(), value.strip()


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def _frame(text: str) -> tuple[int, int]:
    width, _, height = text.lower().partition("x")
    if not (width.isdecimal() and height.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} must have the form WIDTHxHEIGHT, such as 640x480")
    return int(width), int(height)


def _prevalence(text: str) -> tuple[str, float]:
    name, value = _pair(text)
    return name, share(value)


def _repeated(metavar: str, text: str, kind: Any = _pair) -> dict[str, Any]:
    return {"action": "append", "default": [], "type": kind, "metavar": metavar, "help": text}


_RECIPES = (
    "compact (start here); the papers' aff-svm, edlm and dual-stream; their quicker forms aff-svm-lite, edlm-lite and "
    "dual-stream-lite; plain-svm; or a TOML file"
)
_OPTIONS: dict[str, dict[str, Any]] = {
    "name": {"metavar": "NAME", "help": f"{', '.join(BACKBONES)}, timm:NAME or keras:NAME"},
    "recipe": {"metavar": "RECIPE", "help": _RECIPES},
    "checkpoint": {"metavar": "CHECKPOINT"},
    "bundle": {"metavar": "BUNDLE"},
    "old": {"metavar": "OLD"},
    "new": {"metavar": "NEW"},
    "--data": {"required": True, "help": "a folder with a subfolder for each class, or a CSV with file and label"},
    "--output": {"required": True, "metavar": "PATH"},
    "--set": _repeated("KEY=VALUE", "change a setting of the recipe"),
    "--weights": _repeated("ROLE=FILE", "a role's own weights; for a backbone, also ROLE=random"),
    "--seed": {"type": at_least(0), "default": 0},
    "--offline": {"action": "store_true", "help": "never download"},
    "--scheduler": {"metavar": "ADDRESS", "help": "a Dask scheduler to evaluate hyperparameter candidates"},
    "--format": {
        "choices": ("tflite", "onnx"),
        "default": AUTO,
        "help": "default: tflite, or onnx for a model that was imported as ONNX",
    },
    "--precision": {
        "choices": PRECISIONS,
        "help": "default: int8 where it is faster and accurate enough; if you ask for int8, float fails the gate",
    },
    "--target": {"choices": TARGETS, "default": DEFAULT_TARGET},
    "--min-agreement": {
        "type": share,
        "default": MIN_AGREEMENT,
        "metavar": "SHARE",
        "help": "with the float models; default: %(default)s",
    },
    "--max-error": {
        "type": float,
        "default": MAX_ERROR,
        "metavar": "X",
        "help": "the largest feature error; default: %(default)s",
    },
    "--model-version": {"metavar": "TEXT", "help": "your name for this build, which results and reports then carry"},
    "--keep-training-vectors": {
        "action": "store_true",
        "help": "keep an imported or older head's own vectors, which reveal the photos that it was fitted on",
    },
    "--outputs": {"metavar": "FILE", "help": "a CSV of photos and your own script's answers, which must be matched"},
    "--input": {"choices": ("frame", "face"), "help": "what a single file takes; default: frame"},
    "--frame": {"type": _frame, "metavar": "WxH", "help": "a single file's frame; default: 640x480"},
    "--smallest-face": {
        "type": share,
        "metavar": "SHARE",
        "help": "that a single file finds, of the frame's shorter side; default: 0.1",
    },
    "--min-confidence": {"type": share, "metavar": "SCORE", "help": "below it, a single file says unsure"},
    "--calibration": {"metavar": "DIR", "help": "photos, cropped as the file will get them; needed for INT8"},
    "--classes": {"nargs": "+", "metavar": "NAME", "help": "names for the classifier's classes, in its order"},
    "--junit": {"metavar": "FILE", "help": "write the checks as JUnit XML, also when they fail"},
    "--summary": {"metavar": "FILE", "help": "write a Markdown summary, also when the checks fail"},
    "--photos": {"type": at_least(1), "metavar": "N", "help": "how many to run; default: all, or 50 under emulation"},
    "--folds": {"type": at_least(2), "default": 0, "metavar": "N", "help": "also cross-validate by subject"},
    "--prevalence": _repeated("CLASS=SHARE", "give predictive values at this prevalence", _prevalence),
    "--by": _repeated("COLUMN", "give results for each value of a CSV column", str),
    "--quick": {"action": "store_true", "help": "skip the robustness and shortcut checks"},
    "--strict": {"action": "store_true", "help": "exit 3 on an alarm, or if a check cannot be made"},
    "--report": {"metavar": "FILE", "help": "write a self-contained HTML report"},
    "--show-photos": {"action": "store_true", "help": "put wrongly labelled photos in the report"},
    "--max-drop": {"type": share, "metavar": "SHARE", "help": "in accuracy or balanced accuracy; default: 0.02"},
    "--max-changed": {"type": share, "metavar": "SHARE", "help": "of labels; default: no limit"},
    "--max-size-ratio": {"type": float, "metavar": "X", "help": "default: 1.25"},
    "--max-latency-ratio": {"type": float, "metavar": "X", "help": "default: 1.25"},
    "--key": {
        "required": True,
        "metavar": "FILE",
        "help": "an Ed25519 private key (PEM); ASD_EDGE_KEY_PASSWORD unlocks it",
    },
    "--json": {"action": "store_true", "help": "print the result as JSON"},
    "--verbose": {"action": "store_true", "help": "show the frameworks' own messages"},
}
_FIT = "--set --weights --seed --scheduler"
_GATE = "--min-agreement --max-error --junit --summary"
_SINGLE_FILE = "--input --frame --smallest-face --min-confidence"
_EXPORT = f"--format --precision --target --model-version --keep-training-vectors {_SINGLE_FILE} {_GATE}"
_COMMANDS = {
    "demo": ("Build, score and time a bundle on drawn faces.", "--output --offline"),
    "build": ("Fit, then export.", f"recipe --data --output {_FIT} {_EXPORT} --offline"),
    "fit": ("Fit a recipe, and write a checkpoint.", f"recipe --data --output {_FIT} --offline"),
    "import": ("Write a checkpoint from trained models.", "recipe --weights --output --set --classes --offline"),
    "export": (
        "Turn a checkpoint into a bundle or a single file that passes the gate.",
        f"checkpoint --data --output {_EXPORT} --outputs --offline",
    ),
    "backbone": (
        "Convert one feature extractor.",
        "name --output --precision --calibration --weights --max-error --target --seed --offline",
    ),
    "verify": (
        "Check that a bundle or a single file runs, here or on an emulated target.",
        "bundle --data --target --photos --junit --summary --offline",
    ),
    "evaluate": (
        "Measure a bundle, and check its data.",
        "bundle --data --folds --prevalence --by --quick --strict --report --show-photos",
    ),
    "compare": (
        "Fail if a new bundle is worse.",
        "old new --data --max-drop --max-changed --max-size-ratio --max-latency-ratio --junit --summary",
    ),
    "sign": ("Sign a bundle in place, or a single file in FILE.sig.", "bundle --key"),
    "inspect": ("Describe a bundle or a single file.", "bundle"),
    "head": ("Write a bundle's or checkpoint's head as numpy files.", "bundle --output --keep-training-vectors"),
}
_MODEL_OUTPUT = {
    "required": True,
    "metavar": "FILE",
    "help": "a bundle; or, ending in .tflite or .onnx, the whole pipeline as a single file for any stock engine",
}
_EXCEPTIONS: dict[tuple[str, str], dict[str, Any]] = {
    ("import", "recipe"): {
        "metavar": "RECIPE",
        "help": "classifier, for a network with its own last layer; or the recipe that your models follow",
    },
    ("import", "--weights"): _repeated(
        "ROLE=FILE", "model=FILE for a classifier (a SavedModel is a folder); otherwise each backbone's and the head's"
    ),
    ("build", "--output"): _MODEL_OUTPUT,
    ("export", "--output"): _MODEL_OUTPUT,
    ("demo", "--output"): {"default": "asd-demo", "metavar": "DIR", "help": "default: asd-demo"},
    ("backbone", "--output"): {"required": True, "metavar": "FILE", "help": "ending in .tflite or .onnx"},
    ("backbone", "--weights"): {"metavar": "FILE|random", "help": "default: the pretrained weights"},
    ("verify", "--data"): {"help": "photos to run"},
    ("verify", "--target"): {"choices": TARGETS, "help": "also run on this processor, under QEMU"},
}


def build_parser() -> argparse.ArgumentParser:
    description = "Fit, quantize and pack face-photo classifiers for CPU-only devices."
    epilog = f"Exit codes: 0 done, 1 bad input or failure, 2 usage, 3 a gate failed. {NOT_A_DIAGNOSIS}"
    parser = argparse.ArgumentParser("asd-convert", description=description, epilog=epilog)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for command, (summary, options) in _COMMANDS.items():
        own = commands.add_parser(command, help=summary, description=summary)
        for option in (*options.split(), "--json", "--verbose"):
            flags = ("-o", option) if option == "--output" else (option,)
            own.add_argument(*flags, **_EXCEPTIONS.get((command, option), _OPTIONS[option]))
    return parser
