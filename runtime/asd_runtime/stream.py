"""What is remembered between the frames of one video."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from asd_runtime.errors import AsdError
from asd_runtime.faces import Face, FaceStage
from asd_runtime.limits import DETECT_EVERY
from asd_runtime.photo import Photo
from asd_runtime.result import Result
from asd_runtime.smoothing import SteadyAnswer
from asd_runtime.tracking import Track, Tracker


class Stream:
    """The faces of one video, for `Model.predict_frame`. It can pass from one model to the next, and keeps its IDs.

    Args:
        all_faces: Score every face. Otherwise a frame gets one result, as from `predict`.
        detect_every: Search the whole frame at least once in this many, and follow the faces in between. Someone who
            enters is noticed within that many frames.
        smooth: Steady each face's scores and label over time.
    """

    def __init__(self, *, all_faces: bool = False, detect_every: int = DETECT_EVERY, smooth: bool = True) -> None:
        if detect_every < 1:
            raise AsdError(f"detect_every is {detect_every}: pass 1 or more, or leave it out")
        self.all_faces = all_faces
        self._smooth = smooth
        self._tracker = Tracker(detect_every)
        self._answers: dict[int, SteadyAnswer] = {}
        self._scorer: object = None

    def scored_by(self, scorer: object) -> None:
        """Forget the answers so far if they came from another `scorer`."""
        if scorer != self._scorer:
            self._answers = {}
            self._scorer = scorer

    def advance(self, photo: Photo, stage: FaceStage, score: Callable[[list[Face]], list[Result]]) -> list[Result]:
        """The results for the next frame, `photo`, whose faces `stage` finds and `score` scores."""
        tracks = self._tracker.update(photo, stage, stage.find_all if self.all_faces else stage.find)
        if self.all_faces:
            tracks = [track for track in tracks if not track.entering]  # part of a face often gets another label
        else:
            least_side = stage.settings.rival * max((track.face.box.side for track in tracks), default=0)
            tracks = [track for track in tracks if track.face.box.side >= least_side]
        results = score([track.face for track in tracks])
        if len(results) != len(tracks):  # the one result says that there is no face, or that there are several
            self._answers = {}
            return results
        self._answers = {face_id: self._answers[face_id] for face_id in self._tracker.face_ids & self._answers.keys()}
        return [self._steadied(track, result, photo) for track, result in zip(tracks, results, strict=True)]

    def _steadied(self, track: Track, result: Result, photo: Photo) -> Result:
        result = replace(result, face_id=track.face_id)
        if not self._smooth:
            return result
        answer = self._answers.get(track.face_id)
        if answer and answer.settled and track.passing:
            return answer.held(result)
        if answer and not track.interrupted:
            return answer.update(result, photo)
        self._answers[track.face_id] = SteadyAnswer(result, photo)
        return result
