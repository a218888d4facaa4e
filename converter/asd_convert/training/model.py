"""Train a recipe's model on one split of its crops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from asd_convert.backbones.source import SourceModel
from asd_convert.conversion.convert import fast_embedder
from asd_convert.heads import Fitted, fit_head
from asd_convert.support.progress import log
from asd_convert.training.fine_tuning import fine_tune
from asd_convert.training.rows import Rows, Split
from asd_convert.training.sources import apply_zscore
from asd_runtime.arrays import Array
from asd_runtime.heads import Verdict


@dataclass(frozen=True)
class Features:
    inputs: dict[str, Array]  # of every crop
    fine_tuned: bool = False


@dataclass(frozen=True)
class Trained:
    head: Fitted
    rows: int  # that it was fitted on
    held_out: Array  # the usable photos that it was not
    verdict: Verdict | None  # on those, if there are any


def adapted_features(sources: Mapping[str, SourceModel], rows: Rows, split: Split, seed: int) -> Features:
    """Adapt the backbones in place, as far as the recipe asks, and run them on every crop."""
    recipe = rows.crops.recipe
    if recipe.normalise == "zscore":
        apply_zscore(sources, rows.crops, rows.originals(split.used & ~split.valid))
    tuned = [fine_tune(source, rows, split, seed) for source in sources.values() if recipe.training.fine_tune]
    log.info("computing the features of %d crops", len(rows.crops))
    example = rows.crops.example()
    inputs = rows.crops.features({role: fast_embedder(source, example) for role, source in sources.items()})
    return Features(inputs, any(tuned))


def train_head(features: Features, rows: Rows, split: Split, seed: int) -> Trained:
    table = rows.table(features.inputs, split, fine_tuned=features.fine_tuned)
    head = fit_head(rows.crops.recipe.head, table, seed)
    held_out = rows.originals(~split.used)
    inputs = {name: values[held_out] for name, values in features.inputs.items()}
    verdict = head.spec.score(head.arrays, inputs) if len(held_out) else None
    return Trained(head, len(table.labels), rows.photos[held_out], verdict)
