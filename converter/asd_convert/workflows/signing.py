"""`sign`: add an Ed25519 signature to a bundle."""

from __future__ import annotations

from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from asd_convert.single_file.contents import is_single_file, read_single_file, signature_path
from asd_convert.support.files import PathLike, sha256, write_file, zipped
from asd_convert.support.outputs import check_output
from asd_runtime.archive import MANIFEST, SIGNATURE, read_archive
from asd_runtime.bundle import read_bundle
from asd_runtime.errors import SignatureError, brief
from asd_runtime.signature import CONTEXT


def sign(bundle: PathLike, key: PathLike | bytes, *, password: str | None = None) -> str:
    """Sign in place, replacing any earlier signature. Returns the SHA-256 of the raw public key.

    A single file stays as it is, and the signature of all its bytes goes into FILE.sig.

    Args:
        bundle: The bundle's file. It keeps its permissions, and a link leads to its target.
        key: An Ed25519 private key: a PEM file, or its content.
        password: Unlocks an encrypted key.
    """
    remedy = "make one with: openssl genpkey -algorithm ed25519 -out key.pem"
    try:
        pem = key if isinstance(key, bytes) else Path(key).read_bytes()
        secret = load_pem_private_key(pem, password.encode() if password else None)
    except TypeError as error:
        raise SignatureError(f"cannot read the private key ({brief(error)}): check ASD_EDGE_KEY_PASSWORD") from error
    except (OSError, ValueError, UnsupportedAlgorithm) as error:
        raise SignatureError(f"cannot read the private key ({brief(error)[:60]}): it must be PEM; {remedy}") from error
    if not isinstance(secret, Ed25519PrivateKey):
        raise SignatureError(f"the key is not an Ed25519 key: {remedy}")
    if is_single_file(bundle):
        check_output(signature_path(bundle), "report", bundle, None if isinstance(key, bytes) else key)
        write_file(signature_path(bundle), secret.sign(read_single_file(bundle).content))
    else:
        read_bundle(bundle)  # never sign a damaged one
        members = read_archive(bundle)[1]
        write_file(bundle, zipped(members | {SIGNATURE: secret.sign(CONTEXT + members[MANIFEST])}))
    return sha256(secret.public_key().public_bytes_raw())
