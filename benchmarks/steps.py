"""Everything that can be prepared, the most important first."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from asd_convert.support.lazy import LazyModule
from benchmarks import backbones, builds, crops, mediapipe_stage, peers, search
from benchmarks.backbones import Backbone
from benchmarks.builds import Build, SingleFile
from benchmarks.work import finish

if TYPE_CHECKING:
    from benchmarks import nasnet_training, peer_training
else:
    nasnet_training = LazyModule("benchmarks.nasnet_training")
    peer_training = LazyModule("benchmarks.peer_training")


@dataclass(frozen=True)
class Step:
    name: str  # also its folder
    make: Callable[[], object]  # returns the figures, as a dataclass, or None
    needs: tuple[str, ...] = ()
    alone: bool = False  # it is timed, so it gets every core
    optional: bool = False  # it runs only when asked for
    topic: str = ""  # what the page says was not run, if the name will not do


def all_steps() -> list[Step]:
    lite = [recipe for recipe in builds.RECIPES if recipe.endswith("-lite")]
    published = [recipe.removesuffix("-lite") for recipe in lite]
    tenfold = Build("compact", photos=10 * builds.MANY_PHOTOS)
    nasnet = backbones.NASNET
    return [
        _build(Build("compact", photos=builds.MANY_PHOTOS), alone=True),
        _build(Build("compact")),
        Step(crops.STEP, crops.prepare),
        *map(_stock, (backbones.of_compact(), *backbones.PRETRAINED)),
        Step(mediapipe_stage.STEP, mediapipe_stage.prepare),
        Step(peers.TRAINING_STEP, lambda: peer_training.prepare()),
        _build(Build("compact", "onnx")),
        *(_build(Build(recipe)) for recipe in lite),
        _build(Build("compact", photos=builds.FEW_PHOTOS)),
        Step(builds.FOLDS_STEP, builds.prepare_folds),
        Step(builds.CONFIDENCE_STEP, builds.prepare_confidence, (Build("compact").step,)),
        *map(_single_file, builds.FORMATS),
        *(_build(Build(recipe)) for recipe in reversed(published)),
        *(_ours(backbone, file_format) for backbone in backbones.PRETRAINED for file_format in builds.FORMATS),
        *(_build(Build(recipe, "onnx")) for recipe in (*lite, *published)),
        Step(backbones.DISTILLING_STEP, lambda: nasnet_training.prepare(), (crops.STEP,)),
        _stock(nasnet),
        *(_ours(nasnet, file_format) for file_format in builds.FORMATS),
        Step(search.STEP, search.prepare),
        *_optional("the build on ten times the photos", _build(tenfold, alone=True)),
        *_optional("OpenVINO", *map(_openvino, backbones.ALL)),
    ]


def _optional(topic: str, *steps: Step) -> list[Step]:
    return [replace(step, optional=True, topic=topic) for step in steps]


def _build(build: Build, *, alone: bool = False) -> Step:
    needs = () if build == build.in_tflite else (build.in_tflite.step,)
    return Step(build.step, build.prepare, needs, alone)


def _single_file(file_format: str) -> Step:
    single = SingleFile(file_format)
    return Step(single.step, single.prepare, (Build("compact", file_format).step,))


def _stock(backbone: Backbone) -> Step:
    return Step(backbone.stock_step, backbone.prepare_stock, backbone.needs)


def _openvino(backbone: Backbone) -> Step:
    return Step(backbone.openvino_step, backbone.prepare_openvino, (backbone.stock_step,))


def _ours(backbone: Backbone, file_format: str) -> Step:
    make = functools.partial(backbone.prepare_ours, file_format)
    return Step(backbone.our_step(file_format), make, backbone.needs)


if __name__ == "__main__":  # one step, in the process that `prepare` starts for it
    (chosen,) = [step for step in all_steps() if step.name == sys.argv[1]]
    finish(chosen.name, chosen.make())
