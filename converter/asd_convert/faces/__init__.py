"""The face stages' weights, as graphs in either format."""
