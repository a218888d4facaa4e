"""Runs in an environment of its own, since mediapipe 0.10.21 needs numpy 1. Frames arrive through a shared file."""

import sys

import mediapipe
import numpy as np


def main(task: str, shared: str) -> None:
    """For each line with a frame's height and width, print the face's box, or an empty line."""
    vision = mediapipe.tasks.vision
    options = vision.FaceLandmarkerOptions(mediapipe.tasks.BaseOptions(task), output_face_blendshapes=True)
    landmarker = vision.FaceLandmarker.create_from_options(options)
    memory = np.memmap(shared, mode="r")
    for line in sys.stdin:
        height, width = map(int, line.split())
        frame = np.asarray(memory[: height * width * 3]).reshape(height, width, 3)
        faces = landmarker.detect(mediapipe.Image(mediapipe.ImageFormat.SRGB, frame)).face_landmarks
        if not faces:
            print(flush=True)
            continue
        points = np.array([(point.x, point.y) for point in faces[0]]) * (width, height)
        print(*points.min(0), *points.max(0), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
