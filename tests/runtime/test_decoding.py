"""Whole and cut JPEGs, metadata and colour. Needs only numpy and Pillow, so it also runs on Debian's versions."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from asd_runtime import PhotoError
from asd_runtime.decoding import open_picture, optional_formats

END = b"\xff\xd9"
ORIENTATION = 0x0112
TURNED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
# The red, green and blue primaries in XYZ under D50, as columns.
SRGB = np.array([[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]])
DISPLAY_P3 = np.array([[0.51512, 0.29198, 0.15710], [0.24120, 0.69225, 0.06657], [-0.00105, 0.04189, 0.78407]])
ADOBE_RGB = np.array([[0.60974, 0.20528, 0.14919], [0.31111, 0.62567, 0.06322], [0.01947, 0.06087, 0.74457]])


def scene(seed=0, size=(120, 88)):
    random = np.random.default_rng(seed)
    smooth = Image.fromarray(random.integers(20, 236, (4, 5, 3), np.uint8)).resize(size, Image.Resampling.BILINEAR)
    return Image.fromarray(np.asarray(smooth) + random.integers(0, 12, (size[1], size[0], 1), np.uint8))


def saved(image, file_format="JPEG", **options):
    image.save(stream := io.BytesIO(), file_format, **options)
    return stream.getvalue()


def decoded(source, reduction=1):
    return np.asarray(open_picture(source).decode(reduction)).astype(int)


def opened(content):
    return Image.open(io.BytesIO(content))


def with_segment(content, marker, payload):
    return content[:2] + bytes((0xFF, marker)) + struct.pack(">H", len(payload) + 2) + payload + content[2:]


JPEGS = {
    "baseline": lambda image: saved(image, quality=90),
    "optimized": lambda image: saved(image, optimize=True, subsampling=0),
    "grey": lambda image: saved(image.convert("L")),
    "CMYK": lambda image: saved(image.convert("CMYK")),
    "progressive": lambda image: saved(image, progressive=True, quality=90),
    "progressive grey": lambda image: saved(image.convert("L"), progressive=True, quality=90),
    "restarts": lambda image: saved(image, restart_marker_blocks=3),
    "progressive restarts": lambda image: saved(image, progressive=True, quality=90, restart_marker_rows=1),
    "thumbnail": lambda image: with_segment(saved(image), 0xE1, b"Exif\0\0" + saved(image.reduce(8))),
}


@pytest.mark.parametrize("kind", JPEGS)
def test_a_whole_jpeg_gives_pillows_pixels_however_it_ends(kind):
    for seed in range(20):
        content = JPEGS[kind](scene(seed, (33 + 7 * seed, 41 + seed)))
        plain = np.asarray(opened(content).convert("RGB"))
        body = content.removesuffix(END)
        endings = [END, b"", b"\xff", END + b"trailer" + content, b"extraneous" + END, b"\xff\xff" + END, bytes(99)]
        for ending in endings:
            assert np.array_equal(decoded(body + ending), plain), ending
        assert np.array_equal(decoded(opened(body)), plain)
        assert np.array_equal(
            decoded(content.replace(b"\xff\xdb\x00", b"junk\xff\xdb\x00", kind != "thumbnail")), plain
        )


@pytest.mark.parametrize("kind", JPEGS)
def test_a_cut_jpeg_is_an_error_wherever_it_is_cut_and_however_it_ends(kind):
    content = JPEGS[kind](scene())
    for length in range(3, len(content) - 32, 7):  # the very last blocks can pass for whole
        for ending in (END, b""):
            with pytest.raises(PhotoError, match="damaged or truncated"):
                decoded(content[:length] + ending, reduction=1 + length % 2)
    most = content[: len(content) * 9 // 10]
    for source in (most + END + content, most + content, most + bytes(9999), opened(most + END)):
        with pytest.raises(PhotoError, match="damaged or truncated"):
            decoded(source)


def test_an_mpo_is_judged_by_the_picture_that_is_used():
    content = saved(scene(), "MPO", save_all=True, append_images=[scene(1)])
    first_end = content.index(END)
    assert np.array_equal(decoded(content[:-200]), opened(content))
    with pytest.raises(PhotoError, match="truncated"):
        decoded(content[: first_end - 200] + content[first_end:])
    second = opened(content)
    second.seek(1)
    assert np.abs(decoded(second) - scene(1)).mean() < 4


def test_damaged_jpegs_decode_or_give_a_named_error():
    random = np.random.default_rng(0)
    refused = 0
    for make in JPEGS.values():
        content = np.frombuffer(make(scene()), np.uint8)
        for _ in range(60):
            damaged = content.copy()
            damaged[random.integers(3, 700, 2)] = random.choice([0, 1, 0xC0, 0xDA, 0xFF], 2)
            try:
                picture = open_picture(damaged.tobytes())
                assert picture.decode(8).size == tuple(-(-side // 8) for side in picture.size)
            except PhotoError:
                refused += 1
    assert 0 < refused < 60 * len(JPEGS)


def exif(*entries, order="<"):
    header = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, len(entries))
    fields = (struct.pack(f"{order}HHI", tag, kind, count) + value for tag, kind, count, value in entries)
    return b"Exif\0\0" + header + b"".join(fields) + bytes(4)


SIDEWAYS = (ORIENTATION, 3, 1, b"\6\0\0\0")
METADATA = {
    "XMP in place of EXIF": (b"Exif\0\0<?xpacket begin?>", 1),
    "nothing": (b"Exif\0\0", 1),
    "a directory past the end": (b"Exif\0\0II*\0\xff\xff\xff\xff", 1),
    "an orientation of 0": (exif((ORIENTATION, 3, 1, bytes(4))), 1),
    "text for the resolution": (exif(SIDEWAYS, (0x011A, 2, 4, b"abc\0"), (0x0128, 3, 1, b"\2\0\0\0")), 6),
    "a number for the maker": (exif((0x010F, 11, 1, b"\0\0\x80?"), SIDEWAYS), 6),
    "a value past the end": (exif((0x010F, 2, 99, b"\xff\xff\0\0"), SIDEWAYS), 6),
    "a long, big-endian": (exif((ORIENTATION, 4, 1, b"\0\0\0\6"), order=">"), 6),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("kind", METADATA)
def test_malformed_exif_costs_neither_the_photo_nor_a_readable_orientation(kind, file_format):
    block, orientation = METADATA[kind]
    stored = scene().transpose(TURNED[orientation]) if orientation > 1 else scene()
    content = saved(stored, file_format, exif=block, quality=95)
    assert np.abs(decoded(content) - scene()).mean() < 3


def test_an_orientation_in_xmp_counts():
    xmp = b'http://ns.adobe.com/xap/1.0/\0<rdf:Description tiff:Orientation="8"/>'
    assert np.abs(decoded(with_segment(saved(scene().transpose(TURNED[8])), 0xE1, xmp)) - scene()).mean() < 4


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("orientation", TURNED)
def test_a_tiff_is_turned_once(orientation, compression):
    stored = scene().transpose(TURNED[orientation])
    content = saved(stored, "TIFF", tiffinfo={ORIENTATION: orientation}, compression=compression)
    assert np.array_equal(decoded(content), scene())
    assert np.array_equal(decoded(opened(content)), scene())
    assert np.array_equal(decoded(open_picture(content).decode()), scene())


@pytest.mark.parametrize(("dtype", "scale"), [(np.int32, 1), (np.int32, 257), (np.uint16, 1), (np.uint16, 257)])
def test_integer_grey_keeps_its_brightness(dtype, scale):
    grey = np.asarray(scene().convert("L"))
    image = Image.fromarray(grey.astype(dtype) * scale)
    assert np.array_equal(decoded(image)[..., 0], grey)
    assert np.array_equal(decoded(saved(image, "TIFF"))[..., 0], grey)


def profile(gamma, primaries=None):
    """An ICC version 2 profile: grey, or RGB with these primaries."""

    def xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *np.round(np.multiply(values, 65536)).astype(int))

    white = xyz((0.9642, 1, 0.8249))
    curve = b"curv\0\0\0\0" + struct.pack(">IH2x", 1, round(gamma * 256))
    tags = {b"wtpt": white}
    if primaries is None:
        tags[b"kTRC"] = curve
    else:
        for channel, primary in zip((b"r", b"g", b"b"), primaries.T, strict=True):
            tags |= {channel + b"XYZ": xyz(primary), channel + b"TRC": curve}
    table = struct.pack(">I", len(tags))
    offset = 132 + 12 * len(tags)
    for name, data in tags.items():
        table += name + struct.pack(">II", offset, len(data))
        offset += len(data)
    space = b"GRAY" if primaries is None else b"RGB "
    header = struct.pack(">I4xI4s4s4s12x4s28x12s48x", offset, 0x02100000, b"mntr", space, b"XYZ ", b"acsp", white[8:])
    return header + table + b"".join(tags.values())


def encoded(image, gamma, primaries=SRGB):
    """The numbers that show an sRGB image's colours in another space."""
    values = np.asarray(image.convert("RGB")) / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    linear = linear @ (np.linalg.inv(primaries) @ SRGB).T
    return Image.fromarray(np.round(linear.clip(0, 1) ** (1 / gamma) * 255).astype(np.uint8))


def saved_closely(image, file_format, **options):
    if file_format in ("AVIF", "HEIC") and file_format not in optional_formats():
        pytest.skip(f"no decoder for {file_format}")
    if file_format == "HEIC":
        pytest.importorskip("pillow_heif").register_heif_opener()
    closely = {
        "JPEG": {"quality": 98, "subsampling": 0},
        "WEBP": {"lossless": True},
        "AVIF": {"quality": 100, "subsampling": "4:4:4", "speed": 10},
        "HEIC": {"quality": 100, "chroma": 444},
    }
    return saved(image, file_format.replace("HEIC", "HEIF"), **closely.get(file_format, {}), **options)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIC"])
@pytest.mark.parametrize("space", ["Display P3", "Adobe RGB", "grey"])
def test_a_profile_is_applied_once(space, file_format):
    if space == "grey":
        wanted = scene().convert("L").convert("RGB")
        stored = encoded(wanted, 1.8).convert("L")
        icc = profile(1.8)
    else:
        primaries = DISPLAY_P3 if space == "Display P3" else ADOBE_RGB
        wanted = scene()
        stored = encoded(wanted, 2.2, primaries)
        icc = profile(2.2, primaries)
    content = saved_closely(stored, file_format, icc_profile=icc)
    assert np.abs(decoded(stored) - wanted).mean() > 4
    for source in (content, opened(content), open_picture(content).decode()):
        assert np.abs(decoded(source) - wanted).mean() < 1.5


@pytest.mark.parametrize("file_format", ["AVIF", "HEIC"])
def test_display_p3_counts_also_where_it_is_only_named(file_format):
    stored = encoded(scene(), 2.2, DISPLAY_P3)
    content = bytearray(saved_closely(stored, file_format))
    assert np.abs(decoded(content) - scene()).mean() > 4
    content[content.index(b"colrnclx") + 9] = 12
    assert np.abs(decoded(content) - scene()).mean() < 2


def test_srgb_damaged_and_unsuitable_profiles_change_nothing():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    wide = profile(2.2, ADOBE_RGB)
    for icc in (srgb, b"nonsense", wide[:150], wide.replace(b"RGB ", b"CMYK")):
        image = scene()
        image.info["icc_profile"] = icc
        assert open_picture(image).decode() is image


@pytest.mark.parametrize("file_format", ["AVIF", "HEIC"])
@pytest.mark.parametrize("orientation", [3, 5, 6])
def test_phone_formats_are_upright(file_format, orientation):
    tags = Image.Exif()
    tags[ORIENTATION] = orientation
    content = saved_closely(scene().transpose(TURNED[orientation]), file_format, exif=tags.tobytes())
    assert np.abs(decoded(content) - scene()).mean() < 2


def test_arrays_of_any_layout_are_copied():
    pixels = np.array(scene())
    for layout in (pixels, np.asfortranarray(pixels), np.asarray(scene())):
        assert np.array_equal(decoded(layout), scene())
    picture = open_picture(pixels[..., ::-1], "bgr")
    pixels[:] = 0
    assert np.array_equal(picture.decode(), scene())
