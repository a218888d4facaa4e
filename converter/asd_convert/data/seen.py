"""The file beside a bundle that records which photos it has seen. It holds hashes, and no names."""

from __future__ import annotations

from dataclasses import asdict

from asd_convert.data.identity import Identities
from asd_convert.support.files import PathLike, archived, array_members, record_path, sha256
from asd_convert.support.progress import log
from asd_runtime.archive import MANIFEST, arrays_below, read_archive


def record(manifest: bytes, seen: Identities, complete: bool) -> bytes:
    """Without `complete`, the record holds only calibration photos, since the models were imported."""
    return archived({"manifest_sha256": sha256(manifest), "complete": complete}, array_members("seen", asdict(seen)))


def read_seen(bundle: PathLike) -> tuple[Identities, bool]:
    """The photos that are known to have been seen, and whether that is all of them."""
    seen, cause = Identities.empty(), f"{record_path(bundle).name} is for another bundle"
    try:
        fields, members = read_archive(record_path(bundle))
        if fields["manifest_sha256"] == sha256(read_archive(bundle)[1][MANIFEST]):
            seen, cause = Identities(**arrays_below(members, "seen")), "its models were imported"
            if fields["complete"]:
                return seen, True
    except Exception:
        cause = f"{record_path(bundle).name} is missing or damaged"
    log.warning("cannot tell which photos %s was fitted on: %s", bundle, cause)
    return seen, False
