"""One dense layer and a softmax, on the inputs end to end."""

from __future__ import annotations

from asd_runtime.arrays import softmax
from asd_runtime.heads.base import Arrays, Options, Verdict, dense
from asd_runtime.heads.features import joined, transformed


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    logits = dense(arrays, "softmax", transformed(arrays, joined(arrays, inputs)))
    return Verdict(softmax(logits), logits.argmax(1), logits)
