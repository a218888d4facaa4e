"""`fit`: from labelled photos to a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from asd_convert.backbones.source import weights_key
from asd_convert.data.dataset import classes_of, read_samples
from asd_convert.data.identity import describe_samples
from asd_convert.data.rows import list_skipped
from asd_convert.errors import UsageError, suggestion
from asd_convert.recipes.recipe_file import load_recipe
from asd_convert.support.cache import Entry, cached
from asd_convert.support.files import PathLike
from asd_convert.support.lazy import LazyModule
from asd_convert.support.outputs import check_output
from asd_convert.workflows.checkpoint import Checkpoint

if TYPE_CHECKING:
    from asd_convert.workflows import learning
else:
    learning = LazyModule("asd_convert.workflows.learning")


@dataclass(frozen=True)
class FitResult:
    checkpoint: Checkpoint
    skipped: dict[str, str]  # each photo without a usable face, and why

    def summary(self) -> dict[str, Any]:
        """What `fit --json` prints."""
        checkpoint = self.checkpoint
        return {
            "recipe": checkpoint.recipe.name,
            "classes": checkpoint.classes,
            "random_weights": any(stored.info.origin == "random" for stored in checkpoint.backbones.values()),
            **asdict(checkpoint.training),
            "head": checkpoint.head.notes,
            "skipped": self.skipped,
        }


def fit(
    recipe: PathLike,
    data: PathLike,
    output: PathLike | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    seed: int = 0,
    offline: bool = False,
) -> FitResult:
    """Fit a recipe on labelled photos.

    Args:
        recipe: A built-in recipe's name, or a TOML file.
        data: A folder with a subfolder for each class, or a CSV file.
        output: Where to write the checkpoint. Without it, the checkpoint is only returned.
        settings: Changes to the recipe, as `--set` takes them.
        weights: For a backbone's role: a file of its weights, or "random". The others are pretrained.
        seed: Of the splits, the variations and the training.
        offline: Fail instead of downloading.

    Example:
        >>> fitted = fit("compact", "photos", "model.ckpt", settings={"size": 96})
        >>> fitted.checkpoint.training.held_out_result.accuracy
    """
    parsed = load_recipe(recipe, settings)
    samples = read_samples(data)
    weights = weights or {}
    parsed.head.check_classes(classes_of(samples))
    check_roles(weights, list(parsed.backbones))
    if output:
        check_output(output, "checkpoint", data, recipe, *weights.values())

    def make() -> Entry:
        checkpoint, skipped = learning.learn(parsed, samples, weights, seed, offline)
        fields, members = checkpoint.entry()
        return fields | {"skipped": list(skipped.items())}, members

    weight_keys = {role: weights_key(own) for role, own in weights.items()}
    fields, members = cached("fitting", [parsed.fields(), describe_samples(samples), weight_keys, seed], make)
    skipped = list_skipped(samples, dict(fields.pop("skipped")))
    result = FitResult(Checkpoint.from_entry(fields, members), skipped)
    if output:
        result.checkpoint.save(output)
    return result


def check_roles(weights: Mapping[str, Any], roles: list[str]) -> None:
    for role in weights:
        if role not in roles:
            raise UsageError(f"the recipe takes no weights for {role!r}: {suggestion(role, roles or ['no --weights'])}")
