"""Rewrites, rounding and the writers, on small random networks."""

import numpy as np
import pytest
import torch

from asd_convert.conversion.exact import run_file
from asd_convert.graph import execute
from asd_convert.graph.ir import INPUT, Graph, Node
from asd_convert.graph.passes.channels import repack
from asd_convert.graph.passes.engines import expand_prelu, split_wide_depthwise
from asd_convert.graph.passes.simplify import simplify
from asd_convert.graph.scheme import Scheme
from asd_convert.graph.writers import write_graph
from asd_convert.quantize.bottlenecks import rebase_bottlenecks
from asd_convert.quantize.budget import Budget
from asd_convert.quantize.metrics import feature_error
from asd_convert.quantize.multiply_adds import count_multiply_adds
from asd_convert.quantize.plan import Plan, plans
from asd_convert.quantize.quantizer import Quantizer
from asd_convert.quantize.rounding import round_weights
from asd_convert.quantize.search import search, settle
from asd_convert.quantize.sensitivity import measure_sensitivity
from asd_convert.quantize.statistics import Moments
from tests.support import FORMATS


def random_network(seed):
    """Blocks in the manner of MobileNet, DenseNet and NASNet, with a few dead filters."""
    random, graph = np.random.default_rng(seed), Graph((1, 24, 24, 3), "uint8")

    def width(x):
        return graph.shapes()[x][-1]

    def conv(x, outputs, size=1, op="conv", stride=1):
        weight = random.normal(size=(outputs, size, size, width(x) if op == "conv" else 1))
        weight *= (random.random((outputs, 1, 1, 1)) > 0.1) / np.sqrt(weight[0].size) / (80 if x == start else 1)
        return graph.add(
            op, x, weight=weight, bias=random.normal(0, 0.3, outputs), stride=stride, pads=(size // 2,) * 4
        )

    def norm(x, activation=None):
        x = graph.add_affine(x, random.uniform(0.5, 1.5, width(x)), random.normal(0.2, 0.3, width(x)))
        return graph.add("activation", x, activation=activation) if activation else x

    x = start = graph.add("offset", INPUT, bias=np.full((1, 1, 24, 3), -120))
    x = norm(conv(x, 10, 3))
    for block in random.permutation(5):
        if block == 0:
            x = norm(conv(x, 9))
            x = graph.add("add", x, norm(conv(norm(conv(norm(conv(x, 20), "relu6"), 20, 3, "depthwise"), "relu6"), 9)))
        elif block == 1:
            x = graph.add("concat", x, *(conv(norm(x, "relu"), 5, 3) for _ in range(5)))
        elif block == 2:
            x = conv(norm(x, "relu"), 11)
            x = graph.add_average_pool(x, graph.shapes()[x], (2, 2), 2, (0, 0, 0, 0), count_padding=False)
        elif block == 3:
            pooled = [
                graph.add_average_pool(x, graph.shapes()[x], (3, 3), 1, (1,) * 4, count_padding=False) for _ in range(2)
            ]
            wide = conv(graph.add("activation", x, activation="relu"), width(x), 7, "depthwise")
            x = graph.add("activation", graph.add("concat", graph.add("add", *pooled), wide), activation="relu")
        else:
            x = graph.add("pad", graph.add("pad", x, pads=(0, 0, 1, 1)), pads=(-1, -1, 0, 0))
            x = graph.add(
                "maxpool", norm(graph.add("concat", conv(x, 6), conv(x, 6)), "relu"), window=(3, 3), pads=(1,) * 4
            )
    graph.outputs = [graph.add("reshape", graph.add("mean", norm(conv(x, 16), "relu")))]
    return graph


def pictures(seed, count):
    random = np.random.default_rng(seed)
    coarse = random.uniform(0, 200, (count, 3, 3, 3)).repeat(8, 1).repeat(8, 2)
    return (coarse + random.uniform(0, 55, (count, 24, 24, 3))).astype(np.uint8)


def features(graph, images):
    return execute.run(graph, torch.from_numpy(images)).numpy()


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("seed", range(6))
def test_rewrites_are_exact_and_int8_is_close(seed, file_format):
    graph, calibration, unseen = random_network(seed), pictures(0, 48), pictures(1, 16)
    expected, simpler = features(graph, unseen), simplify(graph)
    assert len(simpler.nodes) < 0.8 * len(graph.nodes)
    tuned = repack(split_wide_depthwise(simpler), 16)
    for exact in (tuned, rebase_bottlenecks(tuned, calibration)[0]):
        assert feature_error(run_file(write_graph(exact, Scheme(), file_format), file_format, unseen), expected) < 1e-4
    quantizer = Quantizer(tuned, calibration, limit_pairs=file_format == "onnx")
    random = np.random.default_rng(seed)
    for chosen in (quantizer.candidates, {name for name in sorted(quantizer.candidates) if random.random() < 0.5}):
        assert (
            1e-4
            < feature_error(
                run_file(write_graph(*quantizer.quantize(chosen), file_format), file_format, unseen), expected
            )
            < 0.15
        )


@pytest.mark.parametrize("seed", range(5))
def test_int8_scores_survive_uneven_and_offset_keys(seed):
    random, graph = np.random.default_rng(seed), Graph((1, 24, 24, 3), "uint8")
    tokens = graph.add("patches", graph.add("offset", INPUT, bias=np.full((1, 1, 24, 3), -120)), window=4, count=1)
    uneven = 10 ** random.uniform(-2, 2, 16)
    query, key, value = (
        graph.add("linear", tokens, weight=gain.reshape(-1, 1, 1, 1) * random.normal(size=(16, 1, 1, 48)), bias=bias)
        for gain, bias in ((uneven / 600, np.zeros(16)), (1 / uneven / 600, 50 / uneven), (np.ones(16), np.zeros(16)))
    )
    mixed = graph.add("attention", query, key, value, heads=2)
    graph.nodes[-4].bias += uneven  # the class token starts empty, and would otherwise ask for nothing
    graph.outputs = [graph.add("reshape", graph.add("take_tokens", mixed, count=1))]
    unseen, quantizer = pictures(1, 16), Quantizer(graph, pictures(0, 48), limit_pairs=False, int8_scores=True)
    expected = features(graph, unseen)
    assert feature_error(features(quantizer.graph, unseen), expected) < 1e-4
    content = write_graph(*quantizer.quantize({mixed}), "tflite")
    assert 1e-3 < feature_error(run_file(content, "tflite", unseen), expected) < 0.06
    plain = plans(graph, {mixed}, measure_sensitivity(*quantizer.quantize({mixed}), unseen, 1e-9, set()))[0]
    total, int8 = count_multiply_adds(content, "tflite")
    assert plain.int8_share == pytest.approx(int8 / total)


def test_the_most_harmful_layer_goes_to_float_first():
    graph = simplify(random_network(0))
    quantizer = Quantizer(graph, pictures(0, 16), limit_pairs=False)
    sensitivity = measure_sensitivity(*quantizer.quantize(quantizer.candidates), pictures(1, 8), 100.0, set())
    culprit = [node.name for node in graph.nodes if node.op == "conv"][3]
    sensitivity.layers[culprit] = 1.0
    ladder = plans(graph, quantizer.candidates, sensitivity)
    first_good = next(plan for plan in ladder if plan.error < 0.5)
    assert culprit not in first_good.int8
    assert first_good.int8_share > 0.6
    assert (ladder[-1].int8, ladder[-1].error) == (frozenset(), 0)


@pytest.mark.parametrize("seed", range(30))
def test_the_search_stays_within_its_limit_and_takes_back_an_overshoot(seed):
    random = np.random.default_rng(seed)
    estimates = np.linspace(0.2, 0, 41)
    ladder = [Plan(frozenset(range(40 - index)), error, 1 - index / 40) for index, error in enumerate(estimates)]
    # One layer, whose harm the estimates miss, stays in INT8 until some way down the ladder.
    measured = estimates + random.uniform(0.02, 0.1) * (np.arange(41) < random.integers(23, 27))
    plan, content = settle(ladder, Budget(0.1, 1, 0.1), lambda own: (repr(own), measured[ladder.index(own)]))
    assert content == repr(plan)
    assert 0.06 < measured[ladder.index(plan)] <= 0.1


def test_the_search_grows_bolder_where_its_estimates_were_too_high():
    estimates = np.linspace(0.4, 0, 41)
    ladder = [Plan(frozenset(range(40 - index)), error, 1 - index / 40) for index, error in enumerate(estimates)]
    plan, _ = settle(ladder, Budget(0.1, 1, 0.1), lambda own: (b"file", own.error / 3))
    assert plan.error / 3 == pytest.approx(0.095, abs=0.006)


def test_ranges_grow_where_one_unusual_picture_is_clipped():
    random = np.random.default_rng(0)
    graph = Graph((1, 24, 24, 3), "uint8")
    start = graph.add("offset", INPUT, bias=np.full((1, 1, 24, 3), -1))
    coarse = graph.add("conv", start, weight=random.random((16, 4, 4, 3)) / 100, stride=4, activation="relu")
    mixed = graph.add("conv", coarse, weight=random.random((16, 1, 1, 16)), activation="relu")
    graph.outputs = [graph.add("reshape", graph.add("mean", mixed))]
    unseen = pictures(1, 32) // 2
    unseen[-1] = 200
    expected = features(graph, unseen)
    found = search(
        Quantizer(graph, pictures(0, 16) // 2, limit_pairs=False),
        unseen,
        expected,
        set(),
        Budget(0.05, 0.9, 0.05),
        lambda rescaled, scheme: write_graph(rescaled, scheme, "tflite"),
        lambda content: run_file(content, "tflite", unseen),
        weight_only=False,
    )
    assert found.int8_share > 0.9
    assert feature_error(run_file(found.content, "tflite", unseen), expected) <= 0.05


def test_the_search_never_settles_on_nan():
    ladder = [Plan(frozenset({"layer"}), 0.01, 1), Plan(frozenset(), 0, 0)]
    assert settle(ladder, Budget(0.1, 1, 0.1), lambda own: (b"file", np.nan if own.int8 else 0))[0] is ladder[1]


@pytest.mark.parametrize("seed", range(3))
def test_prelu_expands_exactly(seed):
    random, graph = np.random.default_rng(seed), Graph((1, 24, 24, 3), "uint8")
    x = graph.add("conv", INPUT, weight=random.normal(size=(10, 3, 3, 3)) / 80)
    graph.outputs = [graph.add("mean", graph.add("prelu", x, weight=random.normal(0, 2, 10)))]
    content = write_graph(expand_prelu(graph), Scheme(), "onnx")
    assert feature_error(run_file(content, "onnx", pictures(1, 8)), features(graph, pictures(1, 8))) < 1e-4


@pytest.mark.parametrize("seed", range(8))
def test_rounding_beats_nearest_and_cannot_saturate(seed):
    random = np.random.default_rng(seed)
    taps = int(random.integers(20, 150))
    inputs = (
        random.normal(size=(2000, 6)) @ random.normal(size=(6, taps)) + random.normal(1, 0.3, (2000, taps))
    ).astype(np.float32)
    weight = random.normal(size=(12, taps)).astype(np.float32)
    node = Node("conv", "conv", [], weight[:, None, None], np.zeros(12, np.float32))
    rounded = round_weights(
        node, Moments(inputs.mean(0)[None], np.cov(inputs.T)[None].astype(np.float32)), np.zeros(12), limit_pairs=True
    )
    nearest = np.rint(weight / rounded.scales[:, None]) * rounded.scales[:, None]
    ours = inputs @ (rounded.dequantized()[:, 0, 0] - weight).T + rounded.bias
    assert np.linalg.norm(ours) < 0.4 * np.linalg.norm(inputs @ (nearest - weight).T)
    pairs = rounded.integers[:, 0, 0, : taps // 2 * 2].astype(int).reshape(12, -1, 2)
    assert 255 * max(pairs.clip(0).sum(-1).max(), -pairs.clip(None, 0).sum(-1).min()) < 2**15


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("activation", ["silu", "hard_silu"])
def test_quiet_channels_survive_beside_loud_ones_around_a_gated_activation(activation, file_format):
    random = np.random.default_rng(0)
    graph = Graph((1, 24, 24, 3), "uint8")
    loudness = np.geomspace(1, 100, 8)
    x = graph.add("offset", INPUT, bias=np.full((1, 1, 24, 3), -120))
    x = graph.add("conv", x, weight=loudness[:, None, None, None] * random.normal(size=(8, 1, 1, 3)) / 150)
    gated = graph.add_activation(x, activation)
    graph.outputs = [graph.add("reshape", graph.add("conv", gated, weight=random.normal(size=(8, 1, 1, 8)) / loudness))]
    unseen = pictures(1, 4)
    quantizer = Quantizer(graph, pictures(0, 16), limit_pairs=file_format == "onnx")
    for chosen in (quantizer.candidates, quantizer.candidates - {gated}):
        content = write_graph(*quantizer.quantize(chosen), file_format)
        assert feature_error(run_file(content, file_format, unseen), features(graph, unseen)) < 0.06


def test_a_network_that_reads_faint_detail_gets_the_exact_pixels():
    graph = Graph((1, 24, 24, 3), "uint8")
    x = graph.add("offset", INPUT, bias=np.tile([-140, -120, -90], (1, 1, 24, 1)))
    edges = np.eye(3)[:, None, None] * np.array([1, -1])[:, None]
    graph.outputs = [graph.add("reshape", graph.add("conv", x, weight=edges))]
    faint = np.random.default_rng(0).integers(100, 104, (16, 24, 24, 3), np.uint8)
    quantizer = Quantizer(graph, faint, limit_pairs=False)
    content = write_graph(*quantizer.quantize(quantizer.candidates), "tflite")
    assert feature_error(run_file(content, "tflite", faint), features(graph, faint)) < 0.02


def test_a_long_stream_is_rebased_exactly_although_a_depthwise_filter_reads_it():
    random = np.random.default_rng(0)
    graph = Graph((1, 24, 24, 3), "uint8")
    stream = graph.add("conv", INPUT, weight=random.normal(size=(4, 1, 1, 3)) / 100)
    for _ in range(3):
        wide = graph.add("conv", stream, weight=random.normal(size=(48, 1, 1, 4)), activation="relu")
        stream = graph.add("add", stream, graph.add("conv", wide, weight=random.normal(size=(4, 1, 1, 48)) / 10))
    filtered = graph.add("depthwise", stream, weight=random.normal(size=(4, 3, 3, 1)), pads=(1,) * 4)
    graph.outputs = [graph.add("reshape", filtered)]
    rebased, changed = rebase_bottlenecks(graph, pictures(0, 8))
    assert stream in changed
    assert feature_error(features(rebased, pictures(1, 4)), features(graph, pictures(1, 4))) < 1e-4
