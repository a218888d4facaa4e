from asd_convert.heads.svm.arrays import svm_head

__all__ = ["svm_head"]
