"""Several people, lasting IDs and steady labels."""

import math
import types

import numpy as np
import pytest
from PIL import Image, ImageDraw

import asd_runtime
from asd_runtime import Box, Result
from asd_runtime.faces import Face
from asd_runtime.photo import Photo
from asd_runtime.smoothing import SteadyAnswer
from asd_runtime.tracking import Tracker
from tests.converter.test_london import london  # noqa: F401
from tests.support import shared

SIZE = (640, 480)


class Scene:
    """A face stage that knows where everyone is. The first of `people` is in front."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.calls = 0

    def show(self, people):
        boxes = {name: Box.around(*place) for name, place in people.items()}
        self.faces = []
        for rank, (name, box) in enumerate(boxes.items()):
            covered = any(math.dist(box.centre, front.centre) < 0.8 * front.side for front in [*boxes.values()][:rank])
            if not covered and Box(0, 0, *SIZE).contains(*box.centre):
                jittered = Box(*(box + self.random.normal(0, 0.015 * box.side, 4)))
                self.faces.append(Face(jittered.within(SIZE), features={"name": name}))

    def find_all(self, photo):
        self.calls += 1
        return self.faces

    def follow(self, photo, previous):
        self.calls += 1
        near = [face for face in self.faces if math.dist(face.box.centre, previous.box.centre) < 0.6 * face.box.side]
        return near[0] if near else None


def sightings(frames, scene):
    tracker = Tracker(10)
    for number, people in enumerate(frames):
        scene.show(people)
        for track in tracker.update(types.SimpleNamespace(size=SIZE), scene, scene.find_all):
            yield number, track.face.features["name"], track.face_id


def test_people_who_cross_keep_their_own_ids():
    for seed in range(25):
        random = np.random.default_rng(seed)
        speeds = random.uniform(4, 14, 2)
        heights = 240 + random.uniform(-25, 25, 3)
        sides = random.uniform(70, 100, 3)
        order = random.permutation(3)
        frames = []
        for step in range(190):
            places = (-50 + speeds[0] * step, 690 - speeds[1] * step, 320)
            frames.append({name: (places[name], heights[name], sides[name]) for name in order})
        pairs = {(name, face_id) for _, name, face_id in sightings(frames, Scene(seed))}
        assert len(pairs) == len({face_id for _, face_id in pairs}) == 3, seed


@pytest.mark.parametrize(
    "frames",
    [
        [{"a": (300, 200, 90)}] * 20 + [{}] * 7 + [{"b": (300, 200, 90)}] * 5,  # takes the same seat
        [{"a": (500 + 8 * step, 200, 90)} for step in range(19)] + [{"b": (636, 200, 90)}] * 5,  # enters as one leaves
        [{"a": (200, 200, 90)}] * 5 + [{"b": (400, 200, 90)}] * 5,  # a cut
    ],
)
def test_an_id_does_not_pass_to_the_next_person(frames):
    assert {(name, face_id) for _, name, face_id in sightings(frames, Scene())} == {("a", 1), ("b", 2)}


@pytest.mark.parametrize("entry", range(1, 12))
def test_someone_who_enters_is_noticed_within_ten_frames(entry):
    alone = {"a": (100, 100, 80)}
    frames = [alone] * entry + [alone | {"b": (400, 300, 40)}] * 10
    assert entry <= min(number for number, name, _ in sightings(frames, Scene()) if name == "b") < entry + 10


@pytest.mark.parametrize("count", [1, 4, 12])
def test_each_face_costs_one_look_in_a_frame(count):
    scene = Scene()
    people = {name: (80 + 150 * (name % 4), 80 + 150 * (name // 4), 60) for name in range(count)}
    assert len(list(sightings([people] * 20, scene))) == 20 * count
    assert scene.calls == 2 + 18 * count


def scored(smile):
    label = "smiling" if smile > 0.5 else "neutral"
    return Result("ok", None, label, {"neutral": 1 - smile, "smiling": smile}, Box(0, 0, 96, 96))


def noisy(pixels, random, sigma=5):
    return (pixels + sigma * random.standard_normal(pixels.shape, np.float32)).clip(0, 255).astype(np.uint8)


def test_noise_never_changes_an_answer_but_a_changed_face_does():
    random = np.random.default_rng(0)
    still = np.full((96, 96, 3), 128)
    answer = SteadyAnswer(scored(0.4), Photo(noisy(still, random)))
    for smile in random.choice([0.0, 0.45, 0.55, 1.0], 200):
        steady = answer.update(scored(smile), Photo(noisy(still, random)))
        assert steady.label == "neutral" == max(steady.scores, key=steady.scores.get)
    answer.update(scored(0.1), Photo(noisy(still, random)))
    still[60:72, 30:66] += 40
    labels = [answer.update(scored(0.9), Photo(noisy(still, random))).label for _ in range(4)]
    assert labels == ["neutral", "neutral", "smiling", "smiling"]


def head(path, side):
    """A London photo's head, cut out of its backdrop."""
    image = Image.open(path).convert("RGB").resize((side, side))
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).ellipse((0.24 * side, 0.1 * side, 0.76 * side, 0.84 * side), 255)
    return image, mask


def staged(heads, centres):
    frame = Image.new("RGB", SIZE, (225, 225, 225))
    for (image, mask), (x, y) in zip(heads, centres, strict=True):
        frame.paste(image, (round(x - image.width / 2), round(y - image.height / 2)), mask)
    return frame


@pytest.fixture(scope="module")
def model(london):  # noqa: F811
    with asd_runtime.load(london("compact", "tflite"), 1) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def heads(model):
    """Three people whose expressions are clear to the model, since a doubtful one has no label of its own to keep."""

    def clearest(label, first, side):
        candidates = [head(path, side) for path in sorted(shared(f"london/{label}").iterdir())[first : first + 8]]
        return max(candidates, key=lambda one: model.predict(staged([one], [(320, 240)])).scores[label])

    return [clearest("neutral", 0, 230), clearest("smiling", 8, 250), clearest("neutral", 16, 270)]


def test_each_face_in_a_photo_gets_its_box_and_the_label_that_it_gets_alone(model, heads):
    centres = [(110, 240), (320, 240), (530, 240)]
    together = staged(heads, centres)
    assert model.predict(together).status == "multiple_faces"
    results = model.predict_faces(together)
    assert [result.face.side for result in results] == sorted((result.face.side for result in results), reverse=True)
    for result, one, centre in zip(sorted(results, key=lambda result: result.face), heads, centres, strict=True):
        alone = model.predict(staged([one], [centre]))
        assert result.label == alone.label
        assert math.dist(result.face.centre, alone.face.centre) < 0.1 * alone.face.side
        assert list(result.timings_ms) == list(alone.timings_ms)
    batch = model.predict_many_faces([together, Image.new("RGB", (99, 99)), b""])
    assert [[result.status for result in results] for results in batch] == [["ok"] * 3, [], ["error"]]


def test_three_people_enter_cross_and_leave(model, heads):
    paths = [
        [(-80 + 12 * step, 230) for step in range(90)],
        [(720 - 12 * step, 250) for step in range(90)],
        [(-330 + 12 * step, 260) for step in range(90)],
    ]
    frames = (staged(heads, centres) for centres in zip(*paths, strict=True))
    video = list(model.track_faces(frames))
    assert video[0] == video[-1] == []
    seen = {}
    for number, results in enumerate(video):
        for result in results:
            seen.setdefault(result.face_id, {})[number] = result
    assert len(seen) == 3
    alone = [model.predict(staged([one], [(320, 240)])).label for one in heads]
    assert set(alone) == {"neutral", "smiling"}
    for path, label in zip(paths, alone, strict=True):
        (own,) = (own for own in seen.values() if all(abs(own[n].face.centre[0] - path[n][0]) < 45 for n in own))
        assert len(own) > 25
        assert {result.label for result in own.values()} == {label}


def test_still_faces_with_sensor_noise_keep_their_labels(model):
    """The faces nearest to the boundary between the classes, where each frame's own label does change."""
    random = np.random.default_rng(0)
    stills = [np.asarray(Image.open(path).resize((200, 200))) for path in sorted(shared("london").rglob("*.jpg"))]
    results = model.predict_many(noisy(still, random) for still in stills)
    confidence = [max(result.scores.values()) for result in results]
    flickering = {False: 0, True: 0}
    for index in np.argsort(confidence)[:10]:
        clip = [noisy(stills[index], random) for _ in range(30)]
        for smooth in flickering:
            flickering[smooth] += len({result.label for result in model.track(clip, smooth=smooth)}) > 1
    assert flickering[False] > 0
    assert flickering[True] == 0
