"""From an export's options and a recipe to a file's interface, or to a refusal that names what would work."""

from __future__ import annotations

from pathlib import Path

from asd_convert.conversion.options import AUTO, ExportOptions
from asd_convert.conversion.targets import find_target
from asd_convert.errors import UsageError
from asd_convert.recipes.recipe import Recipe
from asd_convert.single_file.interface import Interface
from asd_convert.support.files import PathLike
from asd_runtime.crop import Crop
from asd_runtime.engines import FORMATS
from asd_runtime.faces import FaceSettings

DEFAULT_FRAME = (640, 480)
DEFAULT_SMALLEST_FACE = 0.1
_FRAME_SIDES = range(64, 4097)
_MOST_FRAME_PIXELS = 3840 * 2160  # with its reductions, every pixel's number must be exact in float32
_SMALLEST_FACES = (0.02, 0.3)
_SEARCHING_STAGES = ("blazeface", "landmarker")
_FRAME_OPTIONS = ("frame", "smallest_face", "min_confidence")


def format_of(output: PathLike) -> str | None:
    """The format of the single file that a name asks for; None for a bundle."""
    suffix = Path(output).suffix.lower().removeprefix(".")
    return suffix if suffix in FORMATS else None


def choose_interface(recipe: Recipe, options: ExportOptions, output: PathLike) -> Interface | None:
    """None if `output` is to be a bundle. Raises UsageError if the recipe and the options cannot give that file."""
    file_format = format_of(output)
    if file_format is None:
        if given := _given(options, (*_FRAME_OPTIONS, "input")):
            raise UsageError(f"a bundle takes no {given}: for a single file, end the output's name in .tflite or .onnx")
        return None
    if options.format not in (AUTO, file_format):
        raise UsageError(f"--format {options.format} contradicts the name {output}: leave it out")
    find_target(options.target).precision(file_format, options.precision)  # refuses what the target lacks
    if options.input == "face":
        return _face_interface(recipe, options)
    if options.input not in (None, "frame"):
        raise UsageError(f"the input {options.input!r} is unknown: use frame or face")
    if recipe.face.stage not in (*_SEARCHING_STAGES, "none"):
        raise UsageError(
            f"the face stage {recipe.face.stage} does not fit in a single file: fit or import with "
            "--set face=blazeface, or use --input face and crop the faces yourself"
        )
    width, height = options.frame or DEFAULT_FRAME
    if width not in _FRAME_SIDES or height not in _FRAME_SIDES or width * height > _MOST_FRAME_PIXELS:
        raise UsageError(
            f"a frame of {width}x{height} is out of range: its sides must be {_FRAME_SIDES[0]} to {_FRAME_SIDES[-1]} "
            "pixels, and its area at most that of 3840x2160"
        )
    min_confidence = options.min_confidence or 0.0
    if not 0 <= min_confidence <= 1:
        raise UsageError("min-confidence is a score from 0 to 1, such as 0.8")
    return Interface("frame", width, height, _smallest_face(recipe.face, options), min_confidence, _fit(recipe))


def _face_interface(recipe: Recipe, options: ExportOptions) -> Interface:
    if given := _given(options, _FRAME_OPTIONS):
        raise UsageError(f"with --input face the file takes the recipe's crop and returns only scores: drop {given}")
    if set(recipe.inputs) - set(recipe.roles):
        raise UsageError(
            f"the head of {recipe.name} reads landmarks, which a cropped face does not bring: drop --input face"
        )
    width, height = recipe.crop.pixels
    return Interface("face", width, height, smallest_face=None, min_confidence=0.0, fit=_crop_fit(recipe.crop))


def _smallest_face(face: FaceSettings, options: ExportOptions) -> float | None:
    if face.stage == "none":
        if options.smallest_face is not None:
            raise UsageError("the recipe searches for no face: drop --smallest-face")
        return None
    if options.smallest_face is None:
        return DEFAULT_SMALLEST_FACE if face.smallest == FaceSettings().smallest else face.smallest
    low, high = _SMALLEST_FACES
    if not low <= options.smallest_face <= high:
        raise UsageError(f"smallest-face is a share of the frame's shorter side, from {low} to {high}")
    return options.smallest_face


def _fit(recipe: Recipe) -> str:
    """Without a face stage, black bars would become part of the crop."""
    return _crop_fit(recipe.crop) if recipe.face.stage == "none" else "letterbox"


def _crop_fit(crop: Crop) -> str:
    if crop.shape == "letterbox":
        return "letterbox"
    return "cover" if crop.centre or crop.shape == "aligned" else "stretch"


def _given(options: ExportOptions, names: tuple[str, ...]) -> str:
    return " and ".join(f"--{name.replace('_', '-')}" for name in names if getattr(options, name) is not None)
