"""Heads from classifiers that were trained elsewhere. What cannot be matched is refused by name."""
