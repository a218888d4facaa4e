import io
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from asd_runtime import PhotoError
from asd_runtime.crop import Crop
from asd_runtime.folders import find_photos
from asd_runtime.geometry import Box
from asd_runtime.photo import Photo
from tests.support import shared


def pixels(source, **options):
    return np.asarray(Photo(source, **options).overview()[0]).astype(float)


def saved(image, file_format, **options):
    image.save(stream := io.BytesIO(), file_format, **options)
    return stream.getvalue()


def with_orientation(image, orientation, file_format):
    turn = Image.Transpose
    undo = {
        2: turn.FLIP_LEFT_RIGHT,
        3: turn.ROTATE_180,
        4: turn.FLIP_TOP_BOTTOM,
        5: turn.TRANSPOSE,
        6: turn.ROTATE_90,
        7: turn.TRANSVERSE,
        8: turn.ROTATE_270,
    }
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(
        image.transpose(undo[orientation]) if orientation > 1 else image,
        file_format,
        exif=exif,
        **({"quality": 95} if file_format != "TIFF" else {}),
    )


FORMS = {
    "progressive JPEG": lambda image: saved(image, "JPEG", progressive=True, quality=95),
    "CMYK JPEG": lambda image: saved(image.convert("CMYK"), "JPEG", quality=95),
    "MPO": lambda image: saved(image, "MPO", save_all=True, append_images=[ImageOps.invert(image)], quality=95),
    "palette PNG": lambda image: saved(image.quantize(256), "PNG"),
    "alpha PNG": lambda image: saved(image.convert("RGBA"), "PNG"),
    "WebP": lambda image: saved(image, "WEBP", quality=95),
    "BMP": lambda image: saved(image, "BMP"),
    "TIFF": lambda image: saved(image, "TIFF", compression="tiff_lzw"),
    "GIF": lambda image: saved(image, "GIF"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_plain_result(form, face, model):
    content, plain = FORMS[form](face), model.predict(face)
    assert np.abs(pixels(content) - face).mean() < 2.5
    result = model.predict(content)
    assert result.label == plain.label == "smiling"
    assert np.abs(np.subtract(result.face, plain.face)).max() < 3


def test_sixteen_bit_grey_does_not_turn_white(face):
    grey = np.asarray(face.convert("L"))
    for file_format in ("PNG", "TIFF"):
        assert np.array_equal(pixels(saved(Image.fromarray(grey.astype(np.uint16) * 257), file_format))[..., 1], grey)


def test_what_is_transparent_is_white_whatever_lies_under_it():
    assert pixels(Image.new("RGBA", (4, 4), (9, 9, 9, 0))).min() == 255


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_upright(face, orientation, file_format):
    content = with_orientation(face, orientation, file_format)
    assert np.abs(pixels(content) - face).mean() < 2.5
    assert np.abs(pixels(Image.open(io.BytesIO(content))) - face).mean() < 2.5


@pytest.mark.parametrize("size", [(1280, 1024), (1283, 1021)])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_reduced_decoding_equals_full_decoding(face, orientation, size):
    content = with_orientation(face.resize(size), orientation, "JPEG")
    assert Photo(content).overview()[1] == 2
    assert Photo(content).size == size
    assert np.abs(pixels(content) - pixels(content, reduced_decoding=False)).mean() < 0.5


def test_a_small_face_is_cropped_from_full_resolution():
    noise = np.random.default_rng(0).integers(0, 256, (2000, 2000, 3), np.uint8)
    content = saved(Image.fromarray(noise), "JPEG")
    crop = Crop(margin=0).cut(Photo(content), Box(100, 100, 324, 324))
    assert np.array_equal(crop, np.asarray(Image.open(io.BytesIO(content)))[100:324, 100:324])


def test_real_exif_files_are_upright():
    for shape in ("Landscape", "Portrait"):
        plain, *others = (pixels(shared("formats/exif") / f"{shape}_{n}.jpg") for n in (1, 0, *range(2, 9)))
        assert max(np.abs(other - plain).mean() for other in others) < 4  # each shows its own digit


def test_pngsuite_opens_and_interlacing_changes_nothing():
    files = sorted(shared("formats/pngsuite").glob("*.png"))
    assert len(files) > 150
    for file in files:
        assert pixels(file).shape[2] == 3
        if file.name.startswith("basi"):
            assert np.array_equal(pixels(file), pixels(file.with_name(file.name.replace("basi", "basn"))))
    assert 60 < pixels(shared("formats/pngsuite/basn0g16.png")).mean() < 200


def test_heic_works_with_its_library_and_names_it_without(face, monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(face).save(stream := io.BytesIO(), quality=95)
    assert np.abs(pixels(stream.getvalue()) - face).mean() < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(PhotoError, match="pillow-heif"):
        Photo(stream.getvalue())


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
def test_a_truncated_photo_is_an_error(face, file_format):
    content = saved(face, file_format)
    with pytest.raises(PhotoError):
        Photo(content[: len(content) * 3 // 4])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"just some text", "not a photo"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a photo"),
        ("no/such.jpg", "cannot open"),
        (".", "not a file"),
        (np.zeros((8, 8, 3), np.float32), "uint8"),
        (np.zeros((3, 8, 8), np.uint8), "height, width, 3"),
        (np.zeros((0, 8, 3), np.uint8), "limit"),
        (None, "not a photo"),
    ],
)
def test_bad_input_names_its_cause(source, cause):
    with pytest.raises(PhotoError, match=cause):
        Photo(source)


def test_a_red_frame_arrives_red():
    assert pixels(np.full((4, 4, 3), (0, 0, 255), np.uint8)[:, ::2], channels="bgr")[0, 0].tolist() == [255, 0, 0]


def test_folders_yield_photos_by_any_name_and_skip_clutter(tmp_path, face):
    wanted = ["a.JPG", "b.jpeg.bak", "sub/no-suffix", "sub/笑顔 ü.Png"]
    for name in [*wanted, "._a.JPG", "Thumbs.db", "__MACOSX/c.jpg", ".hidden/d.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        face.save(tmp_path / name, "JPEG")
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert list(find_photos(tmp_path)) == [tmp_path / name for name in wanted]
