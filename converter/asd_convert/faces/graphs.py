from asd_convert.faces import face_graphs
from asd_convert.faces.landmarker import landmarker_task

__all__ = ["face_graphs", "landmarker_task"]
