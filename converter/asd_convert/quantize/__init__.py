"""INT8 with the float model's answers: ranges, weight rounding, and the choice of layers left in float."""
