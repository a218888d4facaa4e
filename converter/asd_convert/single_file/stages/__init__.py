"""The pipeline as traced code. What the runtime leaves to Pillow and to Python's own loops is restated here."""
