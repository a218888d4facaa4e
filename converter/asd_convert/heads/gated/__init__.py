"""dual-stream's head: a gated two-stream network for each backbone, with a tuned threshold."""
