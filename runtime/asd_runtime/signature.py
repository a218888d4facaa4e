"""Ed25519 signatures. The manifest holds every member's hash, so signing it signs the whole bundle."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from asd_runtime.errors import SignatureError, brief

Key: TypeAlias = str | os.PathLike[str] | bytes  # a PEM file, or its content
CONTEXT = b"asd-edge bundle manifest\n"  # so that a signature means nothing anywhere else


def check_signature(keys: Sequence[Key], manifest: bytes, signature: bytes | None) -> None:
    try:
        from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
        from cryptography.hazmat.primitives.serialization import load_pem_public_key
    except ImportError as error:
        raise SignatureError("checking a signature needs the 'sign' extra: pip install cryptography") from error
    remedy = "give an Ed25519 public key in PEM form (openssl pkey -in KEY -pubout)"
    trusted = []
    for source in keys:
        try:
            key = load_pem_public_key(source if isinstance(source, bytes) else Path(source).read_bytes())
        except (OSError, ValueError, UnsupportedAlgorithm) as error:
            raise SignatureError(f"cannot read the trusted key ({brief(error)[:60]}): {remedy}") from error
        if not isinstance(key, Ed25519PublicKey):
            raise SignatureError(f"the trusted key is of another kind: {remedy}")
        trusted.append(key)
    if signature is None:
        raise SignatureError("the bundle is not signed: have its publisher run asd-convert sign")
    for key in trusted:
        with contextlib.suppress(InvalidSignature):
            key.verify(signature, CONTEXT + manifest)
            return
    raise SignatureError(
        "the bundle was altered, or signed by a key that is not trusted: get it again from its publisher"
    )
