"""Load-time probes: a drawn face goes through each stage, and must come out as it did in the float model."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from asd_runtime.arrays import Array
from asd_runtime.bundle import REMEDY, Bundle
from asd_runtime.errors import AsdError, BundleError, EngineError, brief
from asd_runtime.faces import Face
from asd_runtime.geometry import Box
from asd_runtime.heads import Arrays
from asd_runtime.manifest import Manifest
from asd_runtime.photo import Photo
from asd_runtime.pipeline import Pipeline, Stopwatch

PICTURE = "picture"  # the probes' inputs, stored beside the expected outputs
BOX = "picture_box"


def stage_outputs(pipeline: Pipeline, probes: Arrays) -> Iterator[tuple[str, Array]]:
    """Each stage's output. Later stages start from `probes`, so small differences do not add up."""
    photo = Photo(probes[PICTURE])
    faces = pipeline.faces.find(photo)
    yield "face", np.array([face.box for face in faces])
    if absent := set(pipeline.manifest.head.inputs) - {*pipeline.backbones, *faces[0].features}:
        raise ValueError(f"no stage gives the head its input {min(absent)!r}")
    for name, values in faces[0].features.items():
        yield name, values[None]
    pixels = pipeline.pixels(photo, Face(Box(*probes[BOX].tolist())), Stopwatch())
    yield "filters", pixels[0, ::7, ::7]
    for role, network in pipeline.backbones.items():
        yield role, network(pixels)[0]
    yield from head_outputs(pipeline.manifest, pipeline.head, probes)


def head_outputs(manifest: Manifest, head: Arrays, probes: Arrays) -> Iterator[tuple[str, Array]]:
    verdict = manifest.head.score(head, probes)
    yield "head", verdict.evidence
    yield "scores", np.column_stack([verdict.scores, verdict.labels])


def difference(found: Array, expected: Array) -> float:
    if found.shape != expected.shape:
        return np.inf
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(found - expected)) / max(float(np.linalg.norm(expected)), 1e-30)


def open_checked(bundle: Bundle, threads: int) -> Pipeline:
    """A pipeline that has passed the probes, which also warm it up."""
    manifest = bundle.manifest
    retarget = f"it was built for {manifest.target}; upgrade the engine, or export with this device's --target"
    try:
        pipeline = Pipeline.open(bundle, threads)
    except AsdError:
        raise
    except Exception as error:
        raise EngineError(f"this engine cannot load the bundle's graphs ({brief(error)}): {retarget}") from error
    try:
        with np.errstate(all="ignore"):
            for stage, found in stage_outputs(pipeline, bundle.probes):
                off = difference(found, bundle.probes[stage])
                allowed = manifest.tolerances[stage]
                if off <= allowed:
                    continue
                cause = f"the {stage} stage fails its probe (off by {off:.2g}, {allowed:.2g} allowed)"
                if stage in ("filters", "head", "scores"):
                    raise ValueError(cause)
                raise EngineError(f"this engine computes the bundle wrongly; {cause}: {retarget}")
        if bundle.probes["scores"].shape != (1, len(manifest.classes) + 1):
            raise ValueError("the head scores another number of classes")
    except AsdError:
        raise
    except Exception as error:
        raise BundleError(f"the bundle's parts do not fit together ({brief(error)}): {REMEDY}") from error
    return pipeline
