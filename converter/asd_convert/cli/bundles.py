"""The commands that need no photos: each is one call into the Python API, and the wording of its result."""

from __future__ import annotations

import os
from argparse import Namespace

import asd_convert as api
from asd_convert.cli.outcome import Outcome
from asd_convert.reports.card import card_sections
from asd_convert.reports.file_card import file_card_sections
from asd_convert.reports.sections import Section
from asd_convert.single_file.contents import is_single_file, read_single_file, signature_path
from asd_runtime.bundle import read_bundle


def sign(options: Namespace) -> Outcome:
    key = api.sign(options.bundle, options.key, password=os.environ.get("ASD_EDGE_KEY_PASSWORD"))
    facts = {"bundle": options.bundle, "public_key_sha256": key}
    notes = [f"Public key SHA-256: {key}"]
    if is_single_file(options.bundle):
        facts["signature"] = signature_path(options.bundle)
        notes.append(f"Ship {facts['signature']} with it.")
    return Outcome(facts, [Section(f"Signed {options.bundle}", notes)])


def inspect(options: Namespace) -> Outcome:
    facts = api.inspect(options.bundle)
    if is_single_file(options.bundle):
        beside = "a signature lies beside it, unchecked" if facts["signed"] else "not signed"
        notes = [f"A single file of {facts['bytes'] / 2**20:.1f} MiB; {beside}.", f"SHA-256 {facts['sha256']}"]
        return Outcome(facts, [Section(options.bundle, notes), *file_card_sections(read_single_file(options.bundle))])
    signed = "signed (asd-run --trusted-key checks by whom)" if facts["signed"] else "not signed"
    size = f"{facts['bytes'] / 2**20:.1f} MiB, about {facts['memory_mib']} MiB in memory"
    notes = [f"{size}, format {facts['format_version']}, {signed}.", f"SHA-256 {facts['sha256']}"]
    return Outcome(facts, [Section(options.bundle, notes), *card_sections(read_bundle(options.bundle).manifest)])


def head(options: Namespace) -> Outcome:
    files = api.export_head(options.bundle, options.output, keep_training_vectors=options.keep_training_vectors)
    return Outcome({"files": files}, [Section(f"Wrote {len(files)} files to {options.output}")])
