import json
import re
import shutil
import subprocess
import sys

import pytest

from asd_runtime import doctor
from asd_runtime.machine import Processor, describe_processor
from tests.support import BIN, FORMATS, json_lines, run, tool


def test_predict_prints_a_line_for_each_photo(bundle, photo, tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "half.jpg").write_bytes(photo.read_bytes()[:4000])
    (tmp_path / "nothing").mkdir()
    paths = [tmp_path, tmp_path / "missing.jpg", tmp_path / "nothing"]
    lines = json_lines(run("asd-run", "predict", bundle, *paths, "--json", code=1))
    assert [line["status"] for line in lines] == ["error", "error", "ok", "error", "error"]
    assert list(lines[2]) == [
        "status",
        "file",
        "label",
        "scores",
        "face",
        "timings_ms",
        "model_version",
        "bundle_sha256",
    ]
    plain = run("asd-run", "predict", bundle, *paths, code=1)
    assert plain.stdout.startswith(f"{photo}: smiling (")
    assert len(plain.stderr.splitlines()) == 4


def test_no_face_is_not_a_failure_and_odd_names_print(bundle, tmp_path):
    from PIL import Image

    Image.new("RGB", (64, 64)).save(tmp_path / "\udcff\x1b[2J顔.png")
    done = run("asd-run", "predict", bundle, tmp_path)
    assert done.stdout.endswith("顔.png: no_face\n")
    assert "\x1b" not in done.stdout
    assert not done.stderr


def test_a_damaged_bundle_gives_one_line(bundle, photo, tmp_path):
    (tmp_path / "half.asd").write_bytes(bundle.read_bytes()[:100_000])
    for path, remedy in ((tmp_path / "half.asd", "copy it again"), (tmp_path / "none.asd", "check the path")):
        (line,) = run("asd-run", "predict", path, photo, code=1).stderr.splitlines()
        assert remedy in line


def test_bench_reports_every_stage(bundle):
    report = json.loads(run("asd-run", "bench", bundle, "--runs=3", "--json").stdout)
    assert list(report["stages_ms"]) == ["decode", "face", "crop", "filters", "cnn", "vit", "head", "total"]
    assert all(0 < own["median"] <= own["p95"] for own in report["stages_ms"].values())
    assert 30 < report["peak_memory_mib"] < 150
    assert report["processor"] == describe_processor().name
    assert "0.85 s" in run("asd-run", "bench", bundle, "--runs=1").stdout


@pytest.mark.parametrize("program", ["asd_runtime", "asd_convert"])
@pytest.mark.parametrize(("argument", "code"), [("--help", 0), ("nonsense", 2)])
def test_help_and_usage_errors_import_no_library(program, argument, code):
    imports = run("python", "-X", "importtime", "-m", f"{program}.cli", argument, code=code).stderr
    assert "argparse" in imports
    assert not re.search(r"\| +(numpy|PIL|torch|tensorflow|sklearn|scipy)$", imports, re.M)


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_runtime_opens_no_socket_and_writes_no_file(bundles, file_format, photo, tmp_path):
    command = [BIN / "asd-run", "predict", bundles("edlm", file_format), *[photo] * 10]
    trace = [tool("strace"), "-f", "-o", tmp_path / "trace", "-e", "trace=%network,%file"]
    subprocess.run(
        [*trace, *command], check=True, capture_output=True, env={"PYTHONDONTWRITEBYTECODE": "1", "HOME": str(tmp_path)}
    )
    calls = (tmp_path / "trace").read_text().splitlines()
    assert any(photo.name in call and "openat" in call for call in calls)
    forbidden = re.compile(
        r"^\d+ +(socket|connect|bind|mkdir|rename|unlink|creat|link|symlink)|O_WRONLY|O_RDWR|O_CREAT"
    )
    assert [call for call in calls if forbidden.search(call) and "/dev/null" not in call] == []


def test_doctor_tells_whether_a_bundle_runs(bundle, tmp_path):
    assert "passes its probes" in run("asd-run", "doctor", bundle).stdout
    shutil.copy(sys.executable, tmp_path / "bad.asd")
    finding = json.loads(run("asd-run", "doctor", tmp_path / "bad.asd", "--json", code=1).stdout)["findings"][-1]
    assert finding["level"] == "problem"
    assert "copy it again" in finding["remedy"]


def test_doctor_works_without_numpy():
    script = "import sys; sys.modules['numpy'] = None; from asd_runtime.cli import main; sys.exit(main(['doctor']))"
    assert "numpy does not load" in run("python", "-c", script, code=1).stdout


def test_doctor_names_known_faults():
    versions = {"ai-edge-litert": "", "tflite-runtime": "2.14.0", "onnxruntime": "", "numpy": "2.1.0"}
    assert [own.remedy for own in doctor.engine_findings(versions) if own.level == "problem"] == [
        "pip install 'numpy<2'"
    ]
    assert "64-bit kernel" in list(doctor.processor_findings(Processor("Pi 4", "aarch64", 32, ())))[-1].text
    texts = [own.text for own in doctor.throttling_findings(0x40001)]
    assert texts == ["the firmware reports under-voltage now", "the firmware reports throttling earlier since boot"]
