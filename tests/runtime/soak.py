"""python soak.py BUNDLE COUNT: prints how many MiB and open files COUNT predictions add, bad photos among them."""

import itertools
import os
import sys
import tempfile
from pathlib import Path

from PIL import Image

import asd_runtime
from asd_convert.pictures.synthetic import draw_face
from asd_runtime.machine import read_fields


def usage():
    return int(read_fields("/proc/self/status")["VmRSS"].split()[0]) / 1024, len(os.listdir("/proc/self/fd"))


with tempfile.TemporaryDirectory() as folder, asd_runtime.load(sys.argv[1]) as model:
    photos = [Path(folder, f"{number}.jpg") for number in range(10)]
    for number, path in enumerate(photos[:6]):
        draw_face(number, "smiling", (160 + 17 * number, 160)).save(path)
    Image.new("RGB", (64, 64)).save(photos[6])
    photos[7].write_bytes(photos[0].read_bytes()[:1500])
    photos[8].touch()

    def score(count):
        half = [itertools.islice(itertools.cycle(photos), share) for share in (count * 9 // 10, count // 10)]
        results = itertools.chain(model.predict_many(half[0]), model.track(half[1], detect_every=1))
        assert sum(result.status == "ok" for result in results) == count * 6 // 10

    count = int(sys.argv[2])
    score(count // 2)  # each thread's engines grow until they have met the largest input, which is a matter of chance
    before = usage()
    score(count)
    print(*(after - earlier for after, earlier in zip(usage(), before, strict=True)))
