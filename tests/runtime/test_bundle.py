import copy
import io
import resource
import struct
import zipfile

import numpy as np
import pytest
from PIL import Image

import asd_runtime
from asd_convert.support.files import array_members
from asd_runtime import AsdError, BundleError, EngineError
from asd_runtime.limits import MAX_BUNDLE_BYTES, MAX_PHOTO_BYTES
from asd_runtime.manifest import FORMAT_VERSION
from tests.support import ROOT, json_lines, repacked, run, unpacked

TINY = ROOT / "tests/formats/v1"
ODD_VALUES = [None, -1, 0, 2, 10**12, 1e308, -0.5, "", "x", "../x", [], [[]], {}, True]


def test_a_bundle_is_plain_and_impersonal(bundle, drawn):
    with zipfile.ZipFile(bundle) as archive:
        for entry in archive.infolist():
            content = archive.read(entry)
            assert entry.date_time[0] == 1980
            assert entry.filename.endswith((".json", ".md", ".txt", ".npy", ".tflite"))
            assert not any(
                secret in content for secret in (b".jpg", str(drawn.parent).encode(), str(ROOT).encode(), b"JFIF\0")
            )
            if entry.filename.endswith(".npy"):
                assert np.load(io.BytesIO(content), allow_pickle=False).size
        assert b"training photos" in archive.read("MODEL_CARD.md")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda fields, members: fields.update(format_version=FORMAT_VERSION + 1), "upgrade asd-edge"),
        (lambda fields, members: fields.update(needs_runtime="99.0.0"), "upgrade asd-edge"),
        (lambda fields, members: fields["crop"].pop("margin"), "missing"),
        (lambda fields, members: fields["crop"].update(margin=0.2), "probe"),
        (lambda fields, members: fields["classes"].append("more"), "number of classes"),
        (lambda fields, members: members.update({"../x": b""}), "unsafe name"),
        (lambda fields, members: members.pop("backbones/cnn.tflite"), "missing"),
        (
            lambda fields, members: members.update(array_members("head", {"svm.gamma": np.array([np.nan])})),
            "not finite",
        ),
    ],
)
def test_a_wrong_part_is_refused_by_name(bundle, tmp_path, change, cause):
    fields, members = unpacked(bundle)
    change(fields, members)
    with pytest.raises(BundleError, match=cause):
        asd_runtime.load(repacked(tmp_path / "changed.asd", fields, members))


def test_the_probes_refuse_an_engine_that_computes_something_else(bundle, monkeypatch):
    from asd_runtime import pipeline

    def faulty(content, *options, real=pipeline.open_network):
        network = real(content, *options)
        return lambda values: [output[..., ::-1] if output.ndim == 2 else output for output in network(values)]

    monkeypatch.setattr(pipeline, "open_network", faulty)
    with pytest.raises(EngineError, match="cnn stage fails its probe"):
        asd_runtime.load(bundle)


def mutate_field(fields, random):
    parent = fields
    key = random.choice(list(fields))
    while isinstance(parent[key], (dict, list)) and parent[key] and random.random() < 0.85:
        parent = parent[key]
        key = random.choice(list(parent)) if isinstance(parent, dict) else random.integers(len(parent))
    if random.random() < 0.2:
        del parent[key]
    else:
        parent[key] = ODD_VALUES[random.integers(len(ODD_VALUES))]


def mutate_array(members, random):
    name = random.choice([name for name in members if name.endswith(".npy")])
    array = np.load(io.BytesIO(members[name]))
    changes = [
        array[None],
        array.ravel()[:-1],
        array.ravel()[:0],
        array * np.nan,
        array.astype(str),
        array.astype(complex),
        array * 1e30,
        -1.0 * array,
    ]
    np.save(stream := io.BytesIO(), changes[random.integers(len(changes))])
    members[name] = (
        stream.getvalue() if random.random() < 0.8 else scrambled(members[name][:128], random) + members[name][128:]
    )


def scrambled(content, random):
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):  # headers and the directory lie near the ends
        content[int(random.integers(-min(len(content), 1500), min(len(content), 1500)))] = random.integers(256)
    return bytes(content[: random.integers(len(content))] if random.random() < 0.1 else content)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rounds", [250, pytest.param(5000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ["svm.asd", "ensemble.asd", "gated.asd"])
def test_fuzzing_gives_named_errors_or_the_same_answer(name, rounds, face, tmp_path):
    original = (TINY / name).read_bytes()
    original_fields, original_members = unpacked(TINY / name)
    path = tmp_path / "fuzzed.asd"
    refused = 0
    expected = asd_runtime.load(TINY / name, 1).predict(face)
    for seed in range(rounds):
        random = np.random.default_rng(seed)
        fields = copy.deepcopy(original_fields)
        members = dict(original_members)
        if seed % 3 == 0:
            path.write_bytes(scrambled(original, random))
        else:
            mutate_field(fields, random) if seed % 3 == 1 else mutate_array(members, random)
            repacked(path, fields, members)
        try:
            model = asd_runtime.load(path, 1)
        except AsdError as error:
            assert "\n" not in str(error)
            refused += 1
            continue
        # Only a signature can vouch for the names of the classes.
        scores = list(model.predict(face).scores.values())
        assert scores == pytest.approx(list(expected.scores.values()), abs=1e-3), seed
    assert refused > rounds / 2


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (512 * 2**20, 512 * 2**20))


def sparse(path, size):
    with path.open("wb") as stream:
        stream.write(b"\xff\xd8\xff")
        stream.truncate(size)
    return path


def test_oversized_bundles_are_refused_under_a_memory_cap(tmp_path, photo):
    with (
        zipfile.ZipFile(tmp_path / "bomb.asd", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("manifest.json", "w") as member,
    ):
        for _ in range(40):
            member.write(bytes(2**24))
    for count in (2000, 70_000):
        with zipfile.ZipFile(tmp_path / f"{count}.asd", "w") as archive:
            for number in range(count):
                archive.writestr(str(number), b"")
    sparse(tmp_path / "huge.asd", MAX_BUNDLE_BYTES + 1)
    for path in tmp_path.glob("*.asd"):
        assert "over the limit" in run("asd-run", "predict", path, photo, code=1, preexec_fn=capped).stderr


def test_a_member_that_lies_about_its_size_is_not_inflated(tmp_path):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", bytes(2**26))
    (tmp_path / "liar.asd").write_bytes(stream.getvalue().replace(struct.pack("<I", 2**26), struct.pack("<I", 100)))
    with pytest.raises(BundleError, match="CRC"):
        asd_runtime.load(tmp_path / "liar.asd")


def test_fifty_megapixels_work_and_more_than_the_limit_is_refused(bundle, face, tmp_path):
    face.resize((8160, 6144), Image.NEAREST).save(tmp_path / "1.jpg")
    Image.new("1", (12_000, 12_000)).save(tmp_path / "2.png")
    Image.new("1", (20_000, 20_000)).save(tmp_path / "3.png")
    sparse(tmp_path / "4.jpg", MAX_PHOTO_BYTES + 1)
    large, *refused = json_lines(
        run("asd-run", "predict", bundle, tmp_path, "--json", "--threads=1", code=1, preexec_fn=capped)
    )
    assert large["label"] == "smiling"
    assert ["limit" in line["error"] for line in refused] == [True] * 3
