"""Turned, damaged and cut videos. Needs only numpy, Pillow and PyAV, so it also runs on Debian's versions."""

import struct

import av
import numpy as np
import pytest

from asd_runtime import CameraError
from asd_runtime.camera import open_frames

CODECS = {"mp4": "libx264", "mov": "mpeg4", "mkv": "libx264", "avi": "mpeg4", "ts": "mpeg2video", "flv": "flv"}


def write_video(path, frames):
    options = {"movflags": "faststart"} if path.suffix in (".mp4", ".mov") else {}  # so that a cut file opens
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(CODECS[path.suffix[1:]], rate=25)
        stream.height, stream.width, _ = frames[0].shape
        stream.bit_rate = 4_000_000
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def noise(count):
    return list(np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8))


@pytest.mark.parametrize("suffix", ["mp4", "mov"])
@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((1, 0, 0, 1), lambda pixels: pixels),
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),  # a phone held upright
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1)),
    ],
)
def test_a_turned_video_arrives_upright_and_red_arrives_red(tmp_path, suffix, matrix, shown):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :32] = (255, 0, 0)
    path = write_video(tmp_path / f"turned.{suffix}", [stored] * 2)
    content = bytearray(path.read_bytes())
    a, b, c, d = (65536 * value for value in matrix)
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    assert np.abs(next(open_frames(str(path))).pixels[..., ::-1].astype(int) - shown(stored)).mean() < 4


@pytest.mark.parametrize("suffix", CODECS)
def test_a_whole_video_ends_quietly_and_a_cut_one_is_reported_after_its_frames(tmp_path, suffix):
    path = write_video(tmp_path / f"video.{suffix}", noise(60))
    frames = list(open_frames(str(path)))
    assert [frame.number for frame in frames] == list(range(60))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(60) / 25)
    content = path.read_bytes()
    with av.open(str(path)) as container:
        between_packets = [packet.pos for packet in container.demux() if packet.size][20]
    for length in (len(content) // 2 + 1, len(content) * 9 // 10 + 1, between_packets + (suffix == "ts")):
        path.write_bytes(content[:length])
        frames = []
        with pytest.raises(CameraError, match="cut short"):
            frames.extend(open_frames(str(path)))
        assert 10 < len(frames) < 60


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_copy_that_stopped_in_a_file_of_full_length_is_reported(tmp_path, suffix):
    path = write_video(tmp_path / f"video.{suffix}", noise(80))
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 3].ljust(len(content), b"\0"))
    with pytest.raises(CameraError, match="cut short"):
        list(open_frames(str(path)))


def test_a_bad_packet_costs_only_its_own_frame(tmp_path, caplog):
    path = write_video(tmp_path / "video.mp4", noise(30))
    with av.open(str(path)) as container:
        packet = [packet for packet in container.demux() if packet.size and not packet.is_keyframe][12]
        lost = round(packet.pts * packet.time_base * 25)
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    path.write_bytes(content)
    assert [frame.number for frame in open_frames(str(path))] == [number for number in range(30) if number != lost]
    assert f"frame {lost} is damaged" in caplog.text
