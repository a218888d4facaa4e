"""JPEG files, decoded once by Pillow's libjpeg in a way that shows whether they are whole.

When libjpeg meets a marker in the middle of a scan, it fills the rest with grey and only warns, and Pillow drops the
warning. So the marker that follows the last scan is held back. A whole scan finishes without it, and a cut one leaves
the decoder asking for more. This also makes the end marker optional. Section numbers are those of ITU-T T.81.
"""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

SIGNATURE = b"\xff\xd8\xff"

# Markers, from table B.1.
_START_OF_IMAGE = 0xD8
_END_OF_IMAGE = 0xD9
_START_OF_SCAN = 0xDA
_RESTART_INTERVAL = 0xDD
_APP1 = 0xE1
_APP2 = 0xE2
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE = frozenset({0xC2, 0xCA})
_LOSSLESS = frozenset({0xC3, 0xCB})
_ARITHMETIC = frozenset({0xC9, 0xCA, 0xCB})
# Any marker but a stuffed zero, a fill byte, TEM or a restart, which all stand within a scan.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")

_EXIF = b"Exif\0"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_ICC = b"ICC_PROFILE\0"
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_COEFFICIENTS = 64
# libjpeg reads up to eight bytes ahead. No Huffman code is all ones, so these cannot stand in for lost blocks.
_READ_AHEAD = b"\xff\x00" * 8
_UNWRITTEN = bytes(64)
_CUT_SHORT = "its data ends before the picture does"


@dataclass
class Jpeg:
    """The first picture in a JPEG or MPO file, as it is stored."""

    content: bytes
    frame_type: int = 0
    size: tuple[int, int] = (0, 0)
    components: int = 0
    sampling: dict[int, tuple[int, int]] = field(default_factory=dict)  # across and down, by component
    restart_interval: int = 0
    scans: int = 0
    last_scanned: bytes = b""  # the components of the last scan
    coefficients_sent: int = 0  # of one block of each component, to their last bit
    data_end: int = 0
    exif: bytes = b""
    xmp: bytes = b""
    profile_parts: list[bytes] = field(default_factory=list)

    @classmethod
    def read(cls, content: bytes) -> Jpeg:
        """Read the segments of `content`, without decoding. Raises ValueError if some are missing."""
        jpeg = cls(content)
        end = 2
        found = _MARKER.search(content, end)
        while found and jpeg.coefficients_sent < _COEFFICIENTS * max(jpeg.components, 1):
            start = found.end()
            marker = content[start - 1]
            end = start + max(int.from_bytes(content[start : start + 2]), 2)
            if marker in (_START_OF_IMAGE, _END_OF_IMAGE) or end > len(content):
                break
            jpeg._take(marker, content[start + 2 : end])
            found = _MARKER.search(content, end)
        if not jpeg.components or jpeg.coefficients_sent < _COEFFICIENTS * jpeg.components:
            raise ValueError(_CUT_SHORT)
        jpeg.data_end = found.start() if found else _written_length(content)
        if jpeg.restart_interval and len(_RESTART.findall(content, end, jpeg.data_end)) < jpeg._restarts_needed():
            raise ValueError(_CUT_SHORT)
        return jpeg

    @property
    def reducible(self) -> bool:
        """Whether the decoder can reduce the picture on the way."""
        return self.frame_type not in _LOSSLESS

    @property
    def profile(self) -> bytes:
        """The ICC profile, whose parts each start with their number and their count."""
        return b"".join(part[2:] for part in sorted(self.profile_parts))

    def decode(self, reduction: int = 1) -> Image.Image:
        """The pixels, reduced by 1, 2, 4 or 8. Raises ValueError if they are not all there."""
        if reduction > 1 and not self.reducible:
            raise ValueError("a lossless JPEG cannot be reduced while it is decoded")
        mode = _MODES[self.components]
        width, height = self.size
        image = Image.new(mode, (math.ceil(width / reduction), math.ceil(height / reduction)), None)
        layout = "CMYK;I" if mode == "CMYK" else mode  # Adobe stores inks inverted
        # Image.open would parse the file again, and offers no way to feed the decoder in steps.
        decoder = Image._getdecoder(mode, "jpeg", (layout, ""), (reduction, 0))
        try:
            decoder.setimage(image.im, (0, 0, *image.size))
            used, status = self._feed(decoder)
        finally:
            decoder.cleanup()
        if used >= 0:
            raise ValueError(_CUT_SHORT)
        if status < 0:
            raise ValueError("its data cannot be decoded")
        return image

    def _feed(self, decoder: Any) -> tuple[int, int]:
        """The decoder's last answer: the bytes that it used, or -1 once it has stopped, and its status."""
        if self.frame_type in _ARITHMETIC:  # such scans may end early by design (D.1.8)
            return decoder.decode(self.content)
        data = b"".join((memoryview(self.content)[: self.data_end], _READ_AHEAD))
        used, status = decoder.decode(data)
        # Of several scans, nothing is drawn before the end marker. Between scans the decoder skips every byte that
        # it is given, whereas within a scan it leaves a single byte unread until more arrive.
        if self.scans > 1 and used == len(data) and decoder.decode(b"\0")[0] == 1:
            return decoder.decode(bytes((0xFF, _END_OF_IMAGE)))
        return used, status

    def _take(self, marker: int, segment: bytes) -> None:
        if marker == _START_OF_SCAN:
            self._take_scan(segment)
        elif marker in _START_OF_FRAME:
            self._take_frame(marker, segment)
        elif marker == _RESTART_INTERVAL:
            self.restart_interval = int.from_bytes(segment)
        elif marker == _APP1 and segment.startswith(_EXIF):
            self.exif += segment[len(_EXIF) + 1 :]
        elif marker == _APP1 and segment.startswith(_XMP):
            self.xmp = segment
        elif marker == _APP2 and segment.startswith(_ICC):
            self.profile_parts.append(segment[len(_ICC) :])

    def _take_frame(self, marker: int, header: bytes) -> None:
        """B.2.2. The decoder trusts the size found here, so a second frame is refused."""
        bits, height, width, components = struct.unpack_from(">BHHB", header)
        if self.components or bits != 8 or components not in _MODES:
            raise ValueError("it is not one frame of 8-bit grey, RGB or CMYK")
        self.frame_type = marker
        self.size = (width, height)
        self.components = components
        for name, factors in zip(header[6::3], header[7::3], strict=True):
            self.sampling.setdefault(name, divmod(factors, 16))

    def _take_scan(self, header: bytes) -> None:
        """B.2.3. A progressive scan carries a band of coefficients, down to some bit."""
        components = header[0]
        first, last, bit_positions = header[-3:]
        self.scans += 1
        self.last_scanned = header[1:-3:2]
        if self.frame_type not in _PROGRESSIVE:
            self.coefficients_sent += components * _COEFFICIENTS
        elif bit_positions & 0x0F == 0:
            self.coefficients_sent += components * (last - first + 1)

    def _restarts_needed(self) -> int:
        """A.2. They are counted because a decoder that looks for one skips bytes, just as it does between scans."""
        alone = len(self.last_scanned) == 1
        coded_units = 1
        for axis, side in enumerate(self.size):
            finest = max(factors[axis] for factors in self.sampling.values())
            own = self.sampling[self.last_scanned[0]][axis] if alone else 1
            coded_units *= math.ceil(side * own / (8 * finest))
        return math.ceil(coded_units / self.restart_interval) - 1


def _written_length(content: bytes) -> int:
    """An interrupted copy may leave zeros in place of the rest, and zeros decode as picture data."""
    return len(content.rstrip(b"\0")) + 1 if content.endswith(_UNWRITTEN) else len(content)
