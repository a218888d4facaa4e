"""One small graph form, so that each rewrite is written once and serves both file formats."""
