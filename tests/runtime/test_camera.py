import json
import signal
import subprocess
import sys
import threading
import types

import cv2
import numpy as np
import pytest

from asd_convert.pictures.synthetic import draw_face
from asd_runtime import CameraError
from asd_runtime.camera import newest, open_frames
from asd_runtime.photo import Photo
from tests.support import BIN, ROOT, json_lines, run


def write_video(path, frames, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 25, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


@pytest.fixture
def video(tmp_path):
    neutral, smiling = (np.asarray(draw_face(200, name)) for name in ("neutral", "smiling"))
    return write_video(tmp_path / "faces.mp4", [neutral] * 6 + [0 * neutral] * 2 + [smiling] * 6)


def test_a_video_gives_a_line_for_each_frame(bundle, video):
    lines = json_lines(run("asd-run", "camera", bundle, "--source", video))
    assert [line["frame"] for line in lines] == list(range(14))
    assert [line["label"] for line in lines] == ["neutral"] * 6 + [None] * 2 + ["smiling"] * 6
    assert len(json_lines(run("asd-run", "camera", bundle, "--source", video, "--frames=3"))) == 3


def test_bench_times_a_video_and_its_empty_frames(bundle, video):
    report = json.loads(run("asd-run", "bench", bundle, "--source", video, "--json").stdout)
    assert (report["runs"], report["unscored"], list(report["unscored_ms"])) == (12, {"no_face": 2}, ["no_face"])
    assert "not allowed with" in run("asd-run", "bench", bundle, "photo.jpg", "--source", video, code=2).stderr


def test_the_video_example(bundle, video):
    assert (
        run("python", ROOT / "examples/score_video.py", bundle, video).stdout
        == "frame 0: neutral\nframe 6: no_face\nframe 8: smiling\n"
    )


def test_a_red_video_arrives_red(tmp_path):
    frame = next(
        open_frames(str(write_video(tmp_path / "red.avi", [np.full((64, 64, 3), (255, 0, 0), np.uint8)] * 2, "MJPG")))
    )
    assert np.allclose(Photo(frame.pixels, "bgr").overview()[0].getpixel((9, 9)), (255, 0, 0), atol=8)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly(bundle, tmp_path, stop):
    video = write_video(tmp_path / "long.mp4", [np.zeros((64, 64, 3), np.uint8)] * 3000)
    command = [BIN / "asd-run", "camera", bundle, "--source", video, "--realtime"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        first = process.stdout.readline()
        process.send_signal(stop)
        rest, errors = process.stdout.read(), process.stderr.read()
    assert (process.returncode, errors) == (0, "")
    assert 0 < len([json.loads(line) for line in (first + rest).splitlines()]) < 3000


def test_stale_frames_are_dropped_and_a_silent_camera_is_reported():
    busy, caught_up, done = threading.Event(), threading.Event(), threading.Event()

    def camera():
        yield "first"
        busy.wait()
        yield from ("stale", "stale", "fresh")
        caught_up.set()
        done.wait()

    frames = newest(camera(), patience=1)
    assert next(frames) == (0, "first")
    busy.set()
    caught_up.wait()
    assert next(frames) == (3, "fresh")
    with pytest.raises(CameraError, match="lost"):
        next(frames)
    done.set()


def test_picamera2_is_asked_for_bgr_and_closed_after_a_failure(monkeypatch):
    calls = []

    class Picamera2:
        """The calls that the runtime makes, with picamera2's own names and pixel order."""

        global_camera_info = staticmethod(lambda: [{"Num": 0}])
        create_video_configuration = staticmethod(lambda main: main)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            calls.append("closed")

        def configure(self, configuration):
            self.red = {"RGB888": (0, 0, 255), "BGR888": (255, 0, 0)}[configuration["format"]]

        def start(self):
            calls.append("started")

        def capture_array(self, name):
            if calls != ["started"]:
                raise OSError("unplugged")
            calls.append(name)
            return np.full((4, 4, 3), self.red, np.uint8)

    monkeypatch.setitem(sys.modules, "picamera2", types.SimpleNamespace(Picamera2=Picamera2))
    frames = open_frames("picamera2")
    assert Photo(next(frames).pixels, "bgr").overview()[0].getpixel((0, 0)) == (255, 0, 0)
    with pytest.raises(CameraError, match="unplugged"):
        next(frames)
    assert calls == ["started", "main", "closed"]


@pytest.mark.parametrize(
    ("source", "cause"), [("97", "/dev/video97 does not exist"), (__file__, "no frame"), ("/dev/null", "no frame")]
)
def test_a_bad_source_gives_one_line(bundle, source, cause):
    (line,) = run("asd-run", "camera", bundle, "--source", source, code=1).stderr.splitlines()
    assert cause in line


def test_the_systemd_example_runs(bundle, video):
    lines = (ROOT / "examples/asd-camera.service").read_text().splitlines()
    program, *arguments = next(line for line in lines if line.startswith("ExecStart=")).split()
    arguments = [bundle if argument.endswith(".asd") else argument for argument in arguments]
    assert len(json_lines(run(program.rpartition("/")[2], *arguments, "--source", video))) == 14
