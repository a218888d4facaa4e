from asd_convert.heads.ensemble.lstm import Lstm

__all__ = ["Lstm"]
