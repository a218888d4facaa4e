from asd_convert.heads.svm.fusion import Fusion

__all__ = ["Fusion"]
