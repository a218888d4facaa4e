"""Read a recipe from TOML and `--set`, naming the nearest right key or value for each wrong one."""

from __future__ import annotations

import dataclasses
import importlib.resources
import math
import os
import tomllib
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from asd_convert.errors import RecipeError, suggestion
from asd_convert.heads import HEADS, KINDS
from asd_convert.recipes.recipe import DEFAULT_HEAD, Recipe
from asd_convert.support.files import PathLike
from asd_convert.support.text import read_text
from asd_runtime.faces import STAGES

_SHORT_FORMS = {"face": "face.stage", "filters": "filters.chain", "head": "head.kind", "kind": "head.kind"}
_BUILT_IN = {
    entry.name.removesuffix(".toml"): entry
    for entry in importlib.resources.files("asd_convert.models").iterdir()
    if entry.name.endswith(".toml")
}


def load_recipe(source: PathLike, settings: Mapping[str, Any] | None = None) -> Recipe:
    """A built-in recipe or a TOML file, with `settings` on top. A key may be shortened while it stays unique."""
    layers = [*_layers(os.fspath(source)), dict(settings or {})]
    layers = [{_SHORT_FORMS.get(key, key): value for key, value in _flattened(layer)} for layer in layers]
    kind = DEFAULT_HEAD
    for index, layer in enumerate(layers):
        asked = _checked("head.kind", Literal[KINDS], layer.pop("head.kind", kind))
        if asked != kind:  # another head: the settings of the one before no longer apply
            layers[:index] = map(_without_head, layers[:index])
        kind = asked
    hints = dict(_hints(Recipe)) | dict(_hints(HEADS[kind].settings, "head."))
    hints["face.stage"] = Literal[tuple(STAGES)]
    tree: dict[str, Any] = {"backbones": {}, "head": {"kind": kind}}
    for key, value in (item for layer in layers for item in layer.items()):
        if key.startswith("backbones."):
            hints[key] = str
        key = _resolved(key, hints)
        *tables, leaf = key.split(".", 1 if key.startswith("backbones.") else -1)
        table = tree
        for name in tables:
            table = table.setdefault(name, {})
        table[leaf] = _checked(key, hints[key], value)
    tree["backbones"] = {role: name for role, name in tree["backbones"].items() if name != "none"}
    try:
        recipe = Recipe.from_fields(tree)
        recipe.check()
    except ValueError as error:
        raise RecipeError(f"the recipe cannot work: {error}") from error
    return recipe


def _layers(source: str) -> list[dict[str, Any]]:
    table = _read_table(source)
    if "extends" not in table:
        return [table]
    base = _checked("extends", Literal[tuple(_BUILT_IN)], table.pop("extends"))
    return [*_layers(base), {"name": "custom", **table}]


def _read_table(source: str) -> dict[str, Any]:
    if source in _BUILT_IN:
        return tomllib.loads(_BUILT_IN[source].read_text("utf-8"))
    if not Path(source).exists():
        raise RecipeError(f"{source!r} is neither a recipe nor a file: {suggestion(source, sorted(_BUILT_IN))}")
    try:
        return tomllib.loads(read_text(Path(source), RecipeError))
    except tomllib.TOMLDecodeError as error:
        raise RecipeError(
            f"{source} is not valid TOML ({error}): mend that line; text needs straight quotes"
        ) from error


def _without_head(layer: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in layer.items() if not key.startswith("head.")}


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _hints(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, hint in typing.get_type_hints(settings).items():
        if dataclasses.is_dataclass(hint):
            yield from _hints(hint, f"{prefix}{name}.")
        elif typing.get_origin(hint) is not dict:
            yield prefix + name, hint


def _resolved(key: str, known: Mapping[str, Any]) -> str:
    matches = [key] if key in known else [name for name in known if name.endswith(f".{key}")]
    if len(matches) > 1:
        raise RecipeError(f"the setting {key!r} is ambiguous: write {' or '.join(matches)}")
    if not matches:
        leaves = {name.rpartition(".")[2]: name for name in known}
        if (leaf := key.rpartition(".")[2]) in leaves:
            raise RecipeError(f"the setting {key!r} is in the wrong table: did you mean {leaves[leaf]!r}?")
        raise RecipeError(
            f"the setting {key!r} is unknown: {suggestion(key, known if '.' in key else [*leaves, *_SHORT_FORMS])}"
        )
    return matches[0]


def _checked(key: str, hint: Any, value: Any) -> Any:
    """The value as its type. Text, as `--set` gives it, is converted."""
    if typing.get_origin(hint) is list:
        if isinstance(value, str):
            value = [part.strip(" \"'") for part in value.strip("[]").split(",") if part.strip() not in ("", "none")]
        return [
            _checked(key, typing.get_args(hint)[0], item)
            for item in (value if isinstance(value, (list, tuple)) else [value])
        ]
    if typing.get_origin(hint) is Literal:
        if value not in typing.get_args(hint):
            raise RecipeError(f"{key} cannot be {value!r}: {suggestion(value, typing.get_args(hint))}")
        return value
    if hint is bool:  # bool("false") would be true
        return _checked(key, Literal["true", "false"], str(value).lower()) == "true"
    try:
        converted = hint(str(value))
        if not isinstance(value, (str, int, float)) or (hint is float and not math.isfinite(converted)):
            raise ValueError(value)
    except ValueError:
        wanted = {int: "a whole number", float: "a number, with a decimal point", str: "text"}[hint]
        raise RecipeError(f"{key} cannot be {value!r}: give {wanted}") from None
    return converted
