"""The gate's default limits."""

MIN_AGREEMENT = 0.98  # the share of photos on which a converted model must answer as the float model does
MAX_ERROR = 0.10  # the largest feature error of a converted backbone
