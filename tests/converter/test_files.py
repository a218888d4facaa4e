import os
import shutil
import stat
import sys
from pathlib import Path

import pytest
from PIL import Image

from asd_convert.support.cache import cache_folder, cached
from asd_convert.support.files import record_path, write_bundle, write_file
from asd_convert.support.outputs import check_output
from asd_runtime.errors import AsdError
from tests.support import ROOT

KEPT = ROOT / "tests/formats/v1"


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("earlier", "private", "expected"),
    [(None, False, 0o644), (0o600, False, 0o600), (0o664, False, 0o664), (None, True, 0o600), (0o644, True, 0o600)],
)
def test_a_file_keeps_its_mode_and_is_never_more_open_on_the_way(tmp_path, monkeypatch, earlier, private, expected):
    path = tmp_path / "file"
    if earlier:
        path.touch()
        path.chmod(earlier)
    draft_modes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: draft_modes.append(stat.S_IMODE(os.stat(descriptor).st_mode)))
    write_file(path, b"new", private=private)
    assert mode(path) == expected
    assert draft_modes[0] & ~expected == 0


def test_a_link_leads_to_its_target_and_to_that_bundles_record(tmp_path):
    write_bundle(tmp_path / "v1/model.asd", b"old", b"old record")
    (tmp_path / "current.asd").symlink_to("v1/model.asd")
    write_bundle(tmp_path / "current.asd", b"new", b"new record")
    write_file(tmp_path / "current.asd", b"signed")
    assert (tmp_path / "current.asd").is_symlink()
    assert contents(tmp_path / "v1") == {"model.asd": b"signed", "model.asd.seen": b"new record"}
    assert mode(record_path(tmp_path / "current.asd")) == 0o600


def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        check_output(tmp_path / "pipe", "report", tmp_path / "pipe")
        write_file(tmp_path / "pipe", b"report")
        assert reader.read() == b"report"
    assert (tmp_path / "pipe").is_fifo()
    with pytest.raises(AsdError, match="not a file"):
        check_output(tmp_path / "pipe", "bundle")


def test_redirected_output_is_continued(tmp_path):
    with (tmp_path / "log").open("wb", buffering=0) as log:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write(b"before ")
        write_file(tmp_path / "stdout", b"report")
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before report after"


@pytest.mark.parametrize("earlier", [{}, {"model.asd": b"old", "model.asd.seen": b"old record"}])
@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize(("call", "count"), [("fsync", 1), ("fsync", 2), *(("replace", n) for n in (1, 2, 3))])
def test_a_bundle_and_its_record_are_replaced_together(tmp_path, monkeypatch, earlier, failure, call, count):
    for name, content in earlier.items():
        (tmp_path / name).write_bytes(content)
    owner = os if call == "fsync" else Path
    real = getattr(owner, call)
    calls = []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == count:
            raise failure
        return real(*arguments)

    monkeypatch.setattr(owner, call, failing)
    with pytest.raises((AsdError, KeyboardInterrupt)):
        write_bundle(tmp_path / "model.asd", b"new", b"new record")
    assert contents(tmp_path) == earlier


@pytest.mark.parametrize("kind", ["bundle", "checkpoint", "graph", "report"])
def test_an_output_replaces_only_its_own_kind(tmp_path, kind):
    for name, source in {"bundle": "svm.asd", "checkpoint": "svm.ckpt", "record": "svm.asd.seen"}.items():
        shutil.copy(KEPT / source, tmp_path / name)
    Image.new("RGB", (8, 8)).save(tmp_path / "photo", "WEBP")
    (tmp_path / "graph").write_bytes(b"\x1c\0\0\0TFL3")
    (tmp_path / "report").write_text("## Gate")
    for path in tmp_path.iterdir():
        if path.name in (kind, "report"):
            check_output(path, kind)
        else:
            with pytest.raises(AsdError, match="would be lost"):
                check_output(path, kind)


def test_a_record_that_is_yet_to_be_written_is_kept_free(tmp_path):
    with pytest.raises(AsdError, match="where the record of"):
        check_output(tmp_path / "model.asd.seen", "report", tmp_path / "model.asd")
    shutil.copy(KEPT / "svm.ckpt", tmp_path / "model.asd.seen")
    with pytest.raises(AsdError, match="is a checkpoint"):
        check_output(tmp_path / "model.asd", "bundle")


@pytest.mark.parametrize("state", ["new", "open", "shared"])
def test_the_cache_is_private_but_locks_no_folder_of_others(tmp_path, monkeypatch, state):
    folder = tmp_path / "cache"
    monkeypatch.setenv("ASD_EDGE_CACHE", str(folder))
    if state != "new":
        write_file(folder / "steps/earlier.zip", b"")
    if state == "shared":
        (folder / "website").mkdir()
    cached("step", [], lambda: ({}, {}))
    assert mode(cache_folder()) == (0o755 if state == "shared" else 0o700)
    assert mode(folder / "steps") == 0o700
    assert {mode(path) for path in (folder / "steps").iterdir()} == {0o600}


def test_installing_a_decoder_makes_a_step_run_again(tmp_path, monkeypatch):
    monkeypatch.setenv("ASD_EDGE_CACHE", str(tmp_path))
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "pillow_heif", None)
        cached("step", [], lambda: ({"photos": 1}, {}))
        assert cached("step", [], lambda: ({"photos": 0}, {}))[0] == {"photos": 1}
    assert cached("step", [], lambda: ({"photos": 2}, {}))[0] == {"photos": 2}
