"""One dense layer and a softmax, on the inputs end to end."""

from __future__ import annotations

from asd_runtime.arrays import softmax
from asd_runtime.heads.base import Arrays, Options, Verdict, dense, end_to_end


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    logits = dense(arrays, "softmax", end_to_end(inputs))
    return Verdict(softmax(logits), logits.argmax(1), logits)
