import functools
import os
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import pytest
from filelock import FileLock

import asd_convert
import asd_runtime
from asd_convert.pictures.synthetic import EXPRESSIONS, draw_face, write_faces
from asd_convert.support.cache import cache_folder
from tests.support import SHARED, SMALL, shared


def pytest_configure(config):
    """Workers share the cores. They must inherit this, since a plugin loads numpy before they read this file."""
    if config.getoption("numprocesses", None):
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """A folder for the whole run, shared between parallel workers. ASD_TEST_STORE keeps its bundles between runs."""
    if kept := os.environ.get("ASD_TEST_STORE"):
        Path(kept).mkdir(parents=True, exist_ok=True)
        return Path(kept)
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def environment(store):
    """Every run starts with an empty step cache. Only the emulated systems are kept between runs."""
    (emulation := cache_folder() / "emulation").mkdir(parents=True, exist_ok=True)
    with FileLock(store / "cache.lock"):
        if not (store / "cache").exists():
            (store / "cache").mkdir()
            (store / "cache/emulation").symlink_to(emulation)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASD_EDGE_CACHE", str(store / "cache"))
        patch.setenv("ASD_EDGE_ASSETS", str(SHARED / "mediapipe"))
        yield


@pytest.fixture(scope="session")
def once(store):
    def made(name, make):
        with FileLock(store / f"{name}.lock"):
            if not (store / name).exists():
                make(store / name)
        return store / name

    return made


@pytest.fixture(scope="session")
def drawn(once):
    """A CSV of drawn faces, in three classes."""
    return once("drawn", lambda folder: write_faces(folder, range(20), EXPRESSIONS)) / "labels.csv"


@pytest.fixture(scope="session")
def checkpoints(once, drawn):
    def checkpoint(recipe):
        if recipe.startswith("dual-stream"):
            shared("mediapipe")
        return once(f"{recipe}.ckpt", lambda path: asd_convert.fit(recipe, drawn, path, settings=SMALL[recipe]))

    return checkpoint


@pytest.fixture(scope="session")
def bundles(once, drawn, checkpoints):
    def bundle(recipe, file_format="tflite", target="any-64bit"):
        options = asd_convert.ExportOptions(file_format, target=target)
        export = functools.partial(asd_convert.export, checkpoints(recipe), drawn, options=options)
        return once(f"{recipe}-{file_format}-{target}.asd", export)

    return bundle


@pytest.fixture(scope="session")
def bundle(bundles):
    return bundles("aff-svm")


@pytest.fixture(scope="session")
def model(bundle):
    with asd_runtime.load(bundle) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def face():
    return draw_face(200, "smiling", (400, 320))


@pytest.fixture
def photo(face, tmp_path):
    face.save(tmp_path / "photo.jpg", quality=95)
    return tmp_path / "photo.jpg"
