"""Our models beside a fair stock peer. `make bench` runs three commands, and so rewrites docs/performance.md.

1. `python -m benchmarks.prepare` builds models and measures everything but speed. It is slow, and resumable.
2. `pytest benchmarks` times what has been prepared.
3. `python -m benchmarks.report` writes the page from both, and leaves out what was not run.
"""
