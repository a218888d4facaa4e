"""A landmark stream and a pixel stream behind a softmax gate: one such network for each backbone."""

from __future__ import annotations

import numpy as np

from asd_runtime.arrays import Array, relu, sigmoid, softmax
from asd_runtime.heads.base import Arrays, Options, Verdict, calibrated, dense, log_of, one_hot, standardised

LANDMARK_INPUTS = ("geometry", "blendshapes")


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    inputs = {name: standardised(arrays, name, values) for name, values in inputs.items()}
    logits = [network(arrays, f"net{index}", inputs, role) for index, role in enumerate(pixel_roles(inputs))]
    ballots = ballots_of(softmax(np.stack(logits)), str(options["combine"]))
    thresholds = arrays["thresholds"]
    watched = int(options["threshold_class"])
    shares, labels = count_votes(ballots, watched, thresholds)
    if "temperature" in arrays:
        scores = calibrated(arrays, margins(ballots, watched, thresholds), labels)
    else:
        scores = shares if options["combine"] == "vote" else ballots[0]
    return Verdict(scores, labels, np.concatenate([*logits, np.tile(thresholds, (len(scores), 1))], 1))


def pixel_roles(inputs: Arrays) -> list[str | None]:
    """The backbone of each network; None for the landmark stream alone."""
    return [name for name in inputs if name not in LANDMARK_INPUTS] or [None]


def ballots_of(opinions: Array, combine: str) -> Array:
    """[voters, photos, classes]: each network's probabilities, or their mean as the only voter."""
    if combine == "mean":
        return opinions.mean(0, keepdims=True)
    if combine == "vote":
        return opinions
    raise ValueError(f"unknown way to combine: {combine}")


def decide(probabilities: Array, watched: int, threshold: Array | float) -> Array:
    """The watched class where it reaches the threshold, or else the likeliest other. With -1, the likeliest."""
    if watched < 0:
        return probabilities.argmax(-1)
    others = np.where(np.arange(probabilities.shape[-1]) == watched, -1, probabilities).argmax(-1)
    return np.where(probabilities[..., watched] >= threshold, watched, others)


def count_votes(ballots: Array, watched: int, thresholds: Array) -> tuple[Array, Array]:
    """Each class's share of the votes, and the winner."""
    choices = decide(ballots, watched, thresholds[:, None])
    shares = one_hot(choices, ballots.shape[-1]).astype(thresholds.dtype).mean(0)
    tie_break = ballots.mean(0) / (2 * len(ballots))  # less than one vote
    return shares, (shares + tie_break).argmax(1)


def margins(ballots: Array, watched: int, thresholds: Array) -> Array:
    """The voters' mean logits, in which the watched class leads by as much as its log-odds pass the threshold's."""
    if watched < 0:
        return log_of(ballots).mean(0)
    own = np.arange(ballots.shape[-1]) == watched
    others = np.where(own, 0, ballots)
    log_odds = log_of(ballots) - log_of(others.sum(-1, keepdims=True))
    lead = log_odds - np.log(thresholds / (1 - thresholds))[:, None, None]
    return np.where(own, log_of(others.max(-1, keepdims=True)) + lead, log_of(ballots)).mean(0)


def network(arrays: Arrays, prefix: str, inputs: Arrays, role: str | None) -> Array:
    def layer(name: str, values: Array) -> Array:
        return dense(arrays, f"{prefix}.{name}", values)

    streams = []
    if LANDMARK_INPUTS[0] in inputs:
        both = np.concatenate([relu(layer(name, inputs[name])) for name in LANDMARK_INPUTS], 1)
        streams.append(relu(layer("landmarks_out", relu(layer("landmarks_in", both)))))
    if role is not None:
        # Squeeze-and-excitation scales whole channels, so it commutes with the pooling before it.
        excited = inputs[role] * sigmoid(layer("excite", relu(layer("squeeze", inputs[role]))))
        streams.append(relu(layer("pixels_out", relu(layer("pixels_in", excited)))))
    joined = streams[0]
    if len(streams) == 2:
        gate = softmax(layer("gate", np.concatenate(streams, 1)))
        joined = np.concatenate([streams[0] * gate[:, :1], streams[1] * gate[:, 1:]], 1)
    return layer("output", relu(layer("hidden", joined)))
