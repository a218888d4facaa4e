"""A landmark stream and a pixel stream behind a softmax gate: one such network for each backbone."""

from __future__ import annotations

import numpy as np

from asd_runtime.arrays import Array, relu, sigmoid, softmax
from asd_runtime.heads import Arrays, Options, Verdict, dense, standardised

LANDMARK_INPUTS = ("geometry", "blendshapes")


def score(arrays: Arrays, inputs: Arrays, options: Options) -> Verdict:
    inputs = {name: standardised(arrays, name, values) for name, values in inputs.items()}
    logits = [network(arrays, f"net{index}", inputs, role) for index, role in enumerate(pixel_roles(inputs))]
    opinions = softmax(np.stack(logits))
    mean, thresholds, watched = opinions.mean(0), arrays["thresholds"], int(options["threshold_class"])
    if options["combine"] == "mean":
        scores, labels = mean, decide(mean, watched, thresholds.item())
    elif options["combine"] == "vote":
        ballots = [decide(opinion, watched, threshold) for opinion, threshold in zip(opinions, thresholds, strict=True)]
        scores = np.eye(mean.shape[1])[np.array(ballots)].mean(0)
        labels = (scores + mean / (2 * len(ballots))).argmax(1)  # the mean probability only breaks ties
    else:
        raise ValueError(f"unknown way to combine: {options['combine']}")
    return Verdict(scores, labels, np.hstack([*logits, np.tile(thresholds, (len(mean), 1))]))


def pixel_roles(inputs: Arrays) -> list[str | None]:
    """The backbone of each network; None for the landmark stream alone."""
    return [name for name in inputs if name not in LANDMARK_INPUTS] or [None]


def decide(probabilities: Array, watched: int, threshold: float) -> Array:
    """The watched class where it reaches the threshold, or else the likeliest other. With -1, the likeliest."""
    if watched < 0:
        return probabilities.argmax(1)
    others = np.where(np.arange(probabilities.shape[1]) == watched, -1, probabilities).argmax(1)
    return np.where(probabilities[:, watched] >= threshold, watched, others)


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
    joined = np.concatenate(streams, 1)
    if len(streams) == 2:
        joined *= softmax(layer("gate", joined)).repeat(streams[0].shape[1], 1)
    return layer("output", relu(layer("hidden", joined)))
