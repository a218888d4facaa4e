import io
import json
import re
import signal
import subprocess
import sys
import threading
import time
import types

import numpy as np
import pytest
from PIL import Image

from asd_convert.pictures.synthetic import draw_face
from asd_runtime import CameraError
from asd_runtime.camera import newest, open_frames
from tests.runtime.test_video import noise, write_video
from tests.support import BIN, ROOT, json_lines, run

TINY = ROOT / "tests/formats/v1/gated.asd"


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


def test_a_cut_video_gives_its_frames_and_then_exit_code_1(tmp_path):
    video = write_video(tmp_path / "cut.avi", noise(20))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    done = run("asd-run", "camera", TINY, "--source", video, code=1)
    assert 5 < len(json_lines(done)) < 20
    assert "cut short" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly(tmp_path, stop):
    video = write_video(tmp_path / "long.mp4", [np.zeros((64, 64, 3), np.uint8)] * 500)
    command = [BIN / "asd-run", "camera", TINY, "--source", video, "--realtime"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        first = process.stdout.readline()
        process.send_signal(stop)
        rest, errors = process.stdout.read(), process.stderr.read()
    assert (process.returncode, errors) == (0, "")
    assert 0 < len([json.loads(line) for line in (first + rest).splitlines()]) < 500


def test_stale_frames_are_dropped_and_a_silent_camera_is_reported():
    busy, caught_up, done = threading.Event(), threading.Event(), threading.Event()

    def camera():
        yield "first"
        busy.wait()
        yield from ("stale", "stale", "fresh")
        caught_up.set()
        done.wait()

    frames = newest(camera(), patience=1)
    assert next(frames) == "first"
    busy.set()
    caught_up.wait()
    assert next(frames) == "fresh"
    with pytest.raises(CameraError, match="lost"):
        next(frames)
    done.set()


ORANGE = (230, 120, 30)
# As picamera2 lists the modes of Camera Module 2.
IMX219 = [
    {"size": size, "bit_depth": bits, "crop_limits": view}
    for bits in (8, 10)
    for size, view in {
        (640, 480): (1000, 752, 1280, 960),
        (1640, 1232): (0, 0, 3280, 2464),
        (1920, 1080): (680, 692, 1920, 1080),
        (3280, 2464): (0, 0, 3280, 2464),
    }.items()
]


class Picamera2:
    """The calls that the runtime makes, with picamera2's names and layouts. It is unplugged after one good frame."""

    global_camera_info = staticmethod(lambda: [{"Num": 0}])
    create_video_configuration = staticmethod(dict)

    def __init__(self, formats):
        self.formats = formats
        self.sensor_modes = IMX219 if "RGB888" in formats else [{"format": name} for name in formats]
        self.closed = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed = True

    def configure(self, configuration):
        self.configuration = configuration
        if configuration["main"]["format"] not in self.formats:
            configuration["main"]["format"] = self.formats[0]

    def camera_configuration(self):
        return self.configuration

    def start(self):
        width, height = self.configuration["main"]["size"]
        Image.new("RGB", (width, height), ORANGE).save(jpeg := io.BytesIO(), "JPEG")
        self.frames = {
            "RGB888": [np.full((height, width, 3), ORANGE[::-1], np.uint8)],
            "YUYV": [np.tile(np.uint8([[138, 72], [138, 183]]), (height, width // 2 + 16, 1))],
            "MJPEG": [np.frombuffer(data, np.uint8) for data in (jpeg.getvalue()[:900], jpeg.getvalue() + bytes(999))],
        }[self.configuration["main"]["format"]]

    def capture_array(self, name):
        if not self.frames:
            raise OSError("unplugged")
        return self.frames.pop(0)

    capture_buffer = capture_array


def plug_in(monkeypatch, *formats):
    camera = Picamera2(formats)
    opener = type("Opener", (Picamera2,), {"__new__": lambda _: camera})
    monkeypatch.setitem(sys.modules, "picamera2", types.SimpleNamespace(Picamera2=opener))
    return camera


@pytest.mark.parametrize("formats", [["RGB888"], ["MJPEG", "YUYV"], ["YUYV"], ["NV12", "YUYV"]])
def test_picamera2_gives_bgr_from_any_camera_and_is_closed_after_a_failure(monkeypatch, formats):
    camera = plug_in(monkeypatch, *formats)
    frames = open_frames("picamera2", (64, 480))
    frame = next(frames)
    assert frame.pixels.shape == (480, 64, 3)
    assert np.abs(frame.pixels - np.array(ORANGE[::-1])).max() <= 3
    assert frame.time == pytest.approx(time.time(), abs=60)
    with pytest.raises(CameraError, match="unplugged"):
        next(frames)
    assert camera.closed


@pytest.mark.parametrize(("size", "mode"), [((640, 480), (1640, 1232)), ((1920, 1080), (3280, 2464))])
def test_a_pi_camera_is_asked_for_its_whole_view(monkeypatch, size, mode):
    camera = plug_in(monkeypatch, "RGB888")
    next(open_frames("picamera2", size))
    assert camera.configuration["sensor"] == {"output_size": mode, "bit_depth": 10}


@pytest.mark.parametrize(
    ("source", "cause"), [("97", "/dev/video97 does not exist"), (__file__, "no frame"), ("/dev/null", "no frame")]
)
def test_a_bad_source_gives_one_line(source, cause):
    (line,) = run("asd-run", "camera", TINY, "--source", source, code=1).stderr.splitlines()
    assert cause in line


def test_the_systemd_example_runs(bundle, video):
    lines = (ROOT / "examples/asd-camera.service").read_text().splitlines()
    program, *arguments = next(line for line in lines if line.startswith("ExecStart=")).split()
    arguments = [bundle if argument.endswith(".asd") else argument for argument in arguments]
    assert len(json_lines(run(program.rpartition("/")[2], *arguments, "--source", video))) == 14
    guide = (ROOT / "docs/raspberry-pi.md").read_text()
    assert all(path in guide for path in re.findall(r"/opt/\S+", "\n".join(lines)))
