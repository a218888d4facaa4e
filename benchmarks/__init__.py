"""Timings beside the stock toolchains. `make bench` runs them and writes docs/performance.md."""
