from asd_convert.heads.gated.streams import Streams

__all__ = ["Streams"]
