"""The same SVMs without training rows for support vectors."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from asd_convert.heads.base import Fitted
from asd_convert.heads.distillation import Expansion, Kernel, distil
from asd_runtime.arrays import Array
from asd_runtime.heads import svm
from asd_runtime.heads.base import Options, square_norms


def private_svm(head: Fitted, photos: int) -> Fitted:
    """`head`, which was fitted on so many `photos`, with weight vectors or synthetic ones."""
    return with_weight_vectors(head) if head.spec.options["kernel"] == "linear" else _distilled(head, photos)


def with_weight_vectors(head: Fitted) -> Fitted:
    """A linear kernel's sum over support vectors is one weight vector for each member and pair of classes."""
    arrays = head.arrays
    weights = arrays["svm.coefficients"] @ arrays["svm.support_vectors"] * arrays["svm.feature_counts"][:, None]
    members, pairs, width = weights.shape
    selection = np.eye(members * pairs, dtype=np.float32).reshape(members, pairs, -1)
    return _rebuilt(head, weights.reshape(-1, width), selection, 0.0, 1.0, {"vectors": "weights"})


def _distilled(head: Fitted, photos: int) -> Fitted:
    options = dict(head.spec.options)
    if options["kernel"] == "poly" and not options["coef0"]:
        options["coef0"] = 1.0  # without its lower terms, a polynomial has no slope around an anchor
    # One kernel on all features serves every member.
    gamma = float(head.arrays["svm.gamma"].mean() * head.arrays["svm.feature_counts"].mean())
    classes = svm.pairs_of(head.arrays["svm.intercepts"].shape[1])[0].shape[1]
    student, bias = distil(_terms(head), _kernel(options, gamma), photos, classes=classes)
    coefficients = student.coefficients.transpose(1, 2, 0)
    return _rebuilt(head, student.vectors, coefficients, bias, gamma, options | {"vectors": "synthetic"})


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


def _rebuilt(
    head: Fitted, vectors: Array, coefficients: Array, bias: Array | float, gamma: float, options: Options
) -> Fitted:
    changed = {
        "svm.mean": head.arrays["svm.mean"],
        "svm.scale": head.arrays["svm.scale"],
        "svm.support_vectors": vectors,
        "svm.square_norms": square_norms(vectors.astype(np.float64)).T,
        "svm.feature_counts": np.ones((1, vectors.shape[1])),
        "svm.gamma": np.array([gamma]),
        "svm.coefficients": coefficients,
        "svm.intercepts": head.arrays["svm.intercepts"] + bias,
    }
    arrays = head.arrays | {name: np.ascontiguousarray(array, np.float32) for name, array in changed.items()}
    spec = replace(head.spec, options={**head.spec.options, **options})
    return Fitted(spec, arrays, head.notes | {"support_vectors": len(vectors)})
