from asd_convert.heads.ensemble.dbn import Dbn

__all__ = ["Dbn"]
