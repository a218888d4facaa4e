"""The file beside a bundle that records which photos it has seen: their hashes and looks, but no names."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np

from asd_convert.data.identity import Identities
from asd_convert.data.sample import Sample
from asd_convert.support.files import PathLike, archived, array_members, record_path, sha256
from asd_convert.support.progress import log
from asd_runtime.archive import MANIFEST, arrays_below, read_archive
from asd_runtime.arrays import Array


def record(manifest: bytes, seen: Identities, complete: bool) -> bytes:
    """Without `complete`, the record holds only calibration photos, since the models were imported."""
    return archived({"manifest_sha256": sha256(manifest), "complete": complete}, array_members("seen", asdict(seen)))


def read_seen(bundle: PathLike) -> tuple[Identities, bool]:
    """The photos that are known to have been seen, and whether that is all of them."""
    name = record_path(bundle).name
    seen = Identities.empty()
    cause = f"{name} is for another bundle"
    try:
        fields, members = read_archive(record_path(bundle))
        if fields["manifest_sha256"] == sha256(read_archive(bundle)[1][MANIFEST]):
            seen = Identities(**arrays_below(members, "seen"))
            if fields["complete"]:
                return seen, True
            cause = "its models were imported"
    except Exception:  # zip, JSON and array readers each have their own kinds
        cause = f"{name} is missing, unreadable or damaged"
    log.warning("cannot tell which photos %s was fitted on: %s", bundle, cause)
    return seen, False


def unseen_rows(samples: list[Sample], known: Array, complete: bool) -> Array:
    """The rows that are not `known`. Without a complete record, the data's train and valid splits go too."""
    left_out = known if complete else known | np.isin([sample.split for sample in samples], ("train", "valid"))
    if count := left_out.sum():
        log.info("%d of %d photos made the model, or are related to those, and are left out", count, len(samples))
    return np.flatnonzero(~left_out)
