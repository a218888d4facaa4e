"""edlm's head: an LSTM, a DBN and an HKELM, each tuned on validation data, then combined."""

from asd_convert.heads.ensemble.arrays import ensemble_spec as spec

__all__ = ["spec"]
