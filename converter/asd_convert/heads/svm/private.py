"""The same SVMs without training rows for support vectors."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from asd_convert.heads.base import Fitted, in_float32
from asd_convert.heads.distillation import Expansion, Kernel, distil
from asd_runtime.arrays import Array
from asd_runtime.heads import svm
from asd_runtime.heads.base import Options


def private_svm(head: Fitted, photos: int) -> Fitted:
    """`head`, which was fitted on so many `photos`, with weight vectors or synthetic ones."""
    if head.spec.options["kernel"] != "linear":
        return _distilled(head, photos)
    weights = weight_vectors(head)
    return with_weight_vectors(head, weights, np.zeros(len(weights)))


def weight_vectors(head: Fitted) -> Array:
    """A linear kernel's sum over support vectors: a row for each member and pair of classes."""
    arrays = head.arrays
    weights = arrays["svm.coefficients"] @ arrays["svm.support_vectors"] * arrays["svm.feature_counts"][:, None]
    return weights.reshape(-1, weights.shape[2])


def with_weight_vectors(head: Fitted, weights: Array, bias: Array) -> Fitted:
    """`head` with `weights` for its support vectors, and `bias` added to the decision that each of them makes."""
    members, pairs = head.arrays["svm.intercepts"].shape
    selection = np.eye(len(weights), dtype=np.float32).reshape(-1, members, pairs)
    expansion = Expansion(_kernel(head.spec.options, 1.0), weights, selection)
    return _rebuilt(head, expansion, bias.reshape(members, pairs), 1.0, {"vectors": "weights"})


def _distilled(head: Fitted, photos: int) -> Fitted:
    options = dict(head.spec.options)
    if options["kernel"] == "poly" and not options["coef0"]:
        options["coef0"] = 1.0  # without its lower terms, a polynomial has no slope around an anchor
    # One kernel serves every member.
    gamma = float(head.arrays["svm.gamma"].mean() * head.arrays["svm.feature_counts"].mean())
    classes = svm.pairs_of(head.arrays["svm.intercepts"].shape[1])[0].shape[1]
    student, bias = distil(_terms(head), _kernel(options, gamma), photos, classes=classes)
    return _rebuilt(head, student, bias, gamma, options | {"vectors": "synthetic"})


def _terms(head: Fitted) -> list[Expansion]:
    """One term for all members, or one for each where their gammas or features differ."""
    vectors = head.arrays["svm.support_vectors"].astype(np.float32, copy=False)
    coefficients = head.arrays["svm.coefficients"].transpose(2, 0, 1)
    gammas = head.arrays["svm.gamma"]
    counts = head.arrays["svm.feature_counts"].astype(np.float32)
    terms = max(len(gammas), len(counts))
    return [
        Expansion(
            _kernel(head.spec.options, float(gammas[term % len(gammas)])),
            vectors,
            coefficients * np.eye(terms)[term, :, None],
            counts[term % len(counts)],
        )
        for term in range(terms)
    ]


def _kernel(options: Options, gamma: float) -> Kernel:
    return functools.partial(svm.kernel, options, gamma)


def _rebuilt(head: Fitted, expansion: Expansion, bias: Array, gamma: float, options: Options) -> Fitted:
    vectors = expansion.vectors
    counts = np.ones((1, vectors.shape[1])) * expansion.feature_counts
    changed = {
        "svm.mean": head.arrays["svm.mean"],
        "svm.scale": head.arrays["svm.scale"],
        "svm.support_vectors": vectors,
        "svm.square_norms": counts @ (vectors.astype(np.float64) ** 2).T,
        "svm.feature_counts": counts,
        "svm.gamma": np.array([gamma]),
        "svm.coefficients": expansion.coefficients.transpose(1, 2, 0),
        "svm.intercepts": head.arrays["svm.intercepts"] + bias,
    }
    arrays = head.arrays | in_float32(changed)
    spec = replace(head.spec, options={**head.spec.options, **options})
    return Fitted(spec, arrays, head.notes | {"support_vectors": len(vectors)})
