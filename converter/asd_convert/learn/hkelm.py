from asd_convert.heads.ensemble.arrays import hkelm_arrays

__all__ = ["hkelm_arrays"]
