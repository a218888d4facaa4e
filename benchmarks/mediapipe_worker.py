"""Runs in an environment of its own, since mediapipe 0.10.21 needs numpy 1. Frames arrive through a shared file."""

import sys

import mediapipe
import numpy as np


def main(task: str, shared: str) -> None:
    vision = mediapipe.tasks.vision
    options = vision.FaceLandmarkerOptions(mediapipe.tasks.BaseOptions(task), num_faces=2, output_face_blendshapes=True)
    landmarker, memory = vision.FaceLandmarker.create_from_options(options), np.memmap(shared, mode="r")
    for line in sys.stdin:
        height, width = map(int, line.split())
        frame = np.asarray(memory[: height * width * 3]).reshape(height, width, 3)
        found = landmarker.detect(mediapipe.Image(mediapipe.ImageFormat.SRGB, frame))
        points = np.array([(point.x, point.y, point.z) for point in found.face_landmarks[0]]) * (width, height, width)
        sys.stdout.buffer.write(np.append(points, [shape.score for shape in found.face_blendshapes[0]]).tobytes())
        sys.stdout.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
