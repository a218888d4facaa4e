"""The training code behind the heads. These modules import torch or scikit-learn."""
