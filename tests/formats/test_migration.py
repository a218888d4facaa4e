"""Format 1 opens in this release, and what this release writes asks the last one to upgrade."""

import hashlib
import shutil
from dataclasses import asdict

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import asd_convert
from asd_convert.support.files import zipped
from asd_runtime import BundleError
from asd_runtime.archive import MANIFEST, SIGNATURE, read_archive
from asd_runtime.bundle import read_bundle
from asd_runtime.manifest import FORMAT_VERSION, Manifest
from asd_runtime.signature import CONTEXT
from tests.support import ROOT, repacked, unpacked

V1 = ROOT / "tests/formats/v1"
NAMES = ("svm", "ensemble", "gated")


def holds(new, old):
    """Whether every key of `old` is in `new`, with its value."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return new == old


@pytest.mark.parametrize("name", NAMES)
def test_a_bundle_of_format_1_keeps_all_but_its_untested_reduced_decoding(name):
    written = unpacked(V1 / f"{name}.asd")[0]
    facts = asd_convert.inspect(V1 / f"{name}.asd")
    assert written["reduced_decoding"]
    assert holds(facts, written | {"reduced_decoding": False})
    assert facts["model_version"] is None
    assert facts["sha256"] == hashlib.sha256((V1 / f"{name}.asd").read_bytes()).hexdigest()


def test_a_signed_bundle_of_format_1_still_verifies(tmp_path):
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    members = read_archive(V1 / "gated.asd")[1]
    (tmp_path / "signed.asd").write_bytes(zipped(members | {SIGNATURE: key.sign(CONTEXT + members[MANIFEST])}))
    assert read_bundle(tmp_path / "signed.asd", public).signed


def test_only_a_field_that_its_format_lacked_may_take_a_default():
    old = unpacked(V1 / "gated.asd")[0]
    current = asdict(Manifest.from_fields(old)) | {"format_version": FORMAT_VERSION, "reduced_decoding": True}
    assert asdict(Manifest.from_fields(current)) == current
    del current["model_version"]
    with pytest.raises(ValueError, match="model_version is missing"):
        Manifest.from_fields(current)
    del old["face"]["rival"]
    with pytest.raises(ValueError, match=r"face\.rival is missing"):
        Manifest.from_fields(old)


def test_a_record_of_the_wrong_type_is_refused_by_name(tmp_path):
    fields, members = unpacked(V1 / "gated.asd")
    fields["about"]["training"]["rows"] = "many"
    with pytest.raises(BundleError, match=r"training\.rows"):
        read_bundle(repacked(tmp_path / "odd.asd", fields, members))


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_of_format_1_is_saved_whole_in_format_2(name, tmp_path):
    old_fields, old_members = unpacked(shutil.copy(V1 / f"{name}.ckpt", tmp_path))
    asd_convert.load_checkpoint(tmp_path / f"{name}.ckpt").save(tmp_path / "new.ckpt")
    fields, members = unpacked(tmp_path / "new.ckpt")
    assert holds(fields, old_fields | {"checkpoint_version": 2})
    assert holds(members, {name: content for name, content in old_members.items() if not name.startswith("seen/")})


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    fields, members = unpacked(V1 / "gated.ckpt")
    with pytest.raises(asd_convert.CheckpointError, match="upgrade asd-edge"):
        asd_convert.load_checkpoint(repacked(tmp_path / "new.ckpt", fields | {"checkpoint_version": 3}, members))
