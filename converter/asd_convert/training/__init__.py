"""From crops to fitted backbones and a fitted head, for `fit` and for cross-validation alike."""
