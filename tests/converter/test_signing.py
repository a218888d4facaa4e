import shutil

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import asd_convert
import asd_runtime
from asd_convert.data.seen import read_seen
from asd_convert.support.files import archived, zipped
from asd_runtime import BundleError, SignatureError, pipeline
from asd_runtime.archive import read_archive
from asd_runtime.bundle import read_bundle
from tests.support import ROOT, run, unpacked


def key_pair(password=None):
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    lock = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock), key.public_key().public_bytes(
        pem, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def test_only_a_whole_bundle_from_a_trusted_key_reaches_the_engine(bundle, photo, tmp_path, monkeypatch):
    (secret, public), stranger, path = key_pair(b"word"), key_pair()[1], tmp_path / "model.asd"
    shutil.copy(bundle, path)
    shutil.copy(f"{bundle}.seen", f"{path}.seen")
    with pytest.raises(SignatureError, match="ASD_EDGE_KEY_PASSWORD"):
        asd_convert.sign(path, secret)
    asd_convert.sign(path, secret, password="word")
    assert asd_runtime.load(path, trusted_key=[stranger, public]).predict(photo).status == "ok"
    assert read_seen(path)[1]
    (tmp_path / "stranger.pub").write_bytes(stranger)
    assert (
        "not trusted"
        in run("asd-run", "predict", path, photo, "--trusted-key", tmp_path / "stranger.pub", code=1).stderr
    )

    members, (fields, parts) = read_archive(path)[1], unpacked(bundle)
    (tmp_path / "renamed.asd").write_bytes(archived(fields | {"classes": ["a", "b", "c"]}, parts))
    renamed = read_archive(tmp_path / "renamed.asd")[1]["manifest.json"]
    monkeypatch.setattr(pipeline, "open_network", lambda *_: pytest.fail("a graph was parsed"))
    for content, key, cause in [
        (bundle.read_bytes(), public, "not signed"),
        (path.read_bytes(), [], "not trusted"),
        (path.read_bytes(), secret, "public key"),
        (zipped(members | {"manifest.json": renamed}), public, "altered"),
        (zipped(members | {"face/pnet.tflite": members["face/rnet.tflite"]}), public, "checksum"),
        (zipped(members | {"head/extra.npy": b""}), public, "not in the manifest"),
    ]:
        (tmp_path / "suspect.asd").write_bytes(content)
        with pytest.raises(BundleError, match=cause):
            asd_runtime.load(tmp_path / "suspect.asd", trusted_key=key)


def test_signing_keeps_a_private_bundle_private_and_a_link_a_link(tmp_path):
    secret, public = key_pair()
    path = shutil.copy(ROOT / "tests/formats/v1/ensemble.asd", tmp_path / "model.asd")
    path.chmod(0o600)
    (tmp_path / "current.asd").symlink_to(path)
    asd_convert.sign(tmp_path / "current.asd", secret)
    assert read_bundle(path, public).signed
    assert path.stat().st_mode & 0o777 == 0o600
