"""Follow a face through a video, and print when its label changes: python score_video.py BUNDLE VIDEO"""

import sys

import asd_runtime
from asd_runtime.camera import open_frames


def main(bundle: str, video: str) -> None:
    previous = None
    with asd_runtime.load(bundle) as model:
        frames = (frame.pixels for frame in open_frames(video))
        for number, result in enumerate(model.track(frames, channels="bgr")):
            if (current := result.label or result.status) != previous:
                print(f"frame {number}: {current}")
                previous = current


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except asd_runtime.AsdError as error:
        sys.exit(str(error))
