"""The stock pipelines that our recipes are timed against. They run no head, which favours them."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.latency import interleaved
from benchmarks import backbones, crops, mediapipe_stage, opencv_stages
from benchmarks.backbones import Backbone
from benchmarks.opencv_stages import Square
from benchmarks.routes import Route, prepared_routes
from benchmarks.work import is_done

Finder = Callable[[Array], Square | None]
Pipeline = Callable[[bytes], list[Array]]  # a JPEG to each backbone's features; none without a face
SMALL_PEER = "stock MobileNetV3-Small"
SAME_NETWORK = "stock parts, compact's network"
COMPACTS_PEERS = (SMALL_PEER, "stock aff-svm")
WITHOUT_OPENVINO = ", without OpenVINO"
TRAINING_STEP = "stock/fine-tuned-peer"


@dataclass(frozen=True)
class Peer:
    backbones: tuple[Backbone, ...]
    crop: Callable[[Array, Square, int], Array] = opencv_stages.crop
    filters: Callable[[Array], Array] = np.asarray
    landmarks: bool = False  # MediaPipe instead of YuNet
    openvino: bool = True  # whether it may take OpenVINO's routes

    @property
    def prepared(self) -> bool:
        has_face_stage = not self.landmarks or is_done(mediapipe_stage.STEP)
        return has_face_stage and all(is_done(backbone.stock_step) for backbone in self.backbones)

    def open(self, jpegs: list[bytes]) -> Pipeline:
        """Set up for a camera that gives frames like these."""
        find = _finder(self.landmarks)
        size = self.backbones[0].size
        reduction = _most_reduction(jpegs, size)
        networks = [fastest_route(backbone, self.openvino).open() for backbone in self.backbones]

        def run(jpeg: bytes) -> list[Array]:
            image = opencv_stages.decode(jpeg, reduction)
            face = find(image)
            if face is None:
                return []
            pixels = self.filters(self.crop(image, face, size)).astype(np.float32, copy=False)
            return [network(pixels[None]) for network in networks]

        return run


def all_peers() -> dict[str, Peer]:
    bicubic = functools.partial(opencv_stages.crop, interpolation=cv2.INTER_CUBIC)
    peers = {
        SMALL_PEER: Peer((backbones.MOBILENET_V3,)),
        SAME_NETWORK: Peer((backbones.of_compact(),), crop=opencv_stages.aligned_crop),
        "stock aff-svm": Peer((backbones.MOBILENET_V2, backbones.DEIT), filters=opencv_stages.log_filter),
        "stock edlm": Peer((backbones.MOBILENET_V2,), crop=bicubic, filters=opencv_stages.median_and_gabor),
        "stock dual-stream": Peer((backbones.DENSENET,), landmarks=True),
    }
    return peers | {name + WITHOUT_OPENVINO: replace(peers[name], openvino=False) for name in COMPACTS_PEERS}


@functools.cache
def fastest_route(backbone: Backbone, openvino: bool) -> Route:
    """Of the stock routes whose feature error is usable."""
    picture = crops.read("test", backbone.size)[:1].astype(np.float32)
    routes = prepared_routes(backbone.stock_step, *([backbone.openvino_step] if openvino else []))
    usable = {route.name: route for route in routes if route.usable}
    seconds = interleaved({name: functools.partial(route.open(), picture) for name, route in usable.items()}, 9)
    return usable[min(seconds, key=lambda name: statistics.median(seconds[name]))]


@functools.cache
def _finder(landmarks: bool) -> Finder:
    return mediapipe_stage.Landmarker() if landmarks else opencv_stages.YuNet()


def _most_reduction(jpegs: list[bytes], crop_size: int) -> int:
    """The coarsest decoding at which a typical face still fills the crop."""
    faces = [_finder(False)(opencv_stages.decode(jpeg)) for jpeg in jpegs]
    side = statistics.median(face.side for face in faces if face)
    return max((factor for factor in opencv_stages.DECODING_FLAGS if side / factor >= crop_size), default=1)
