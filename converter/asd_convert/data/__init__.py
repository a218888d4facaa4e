"""Labelled photos: reading them, splitting them, varying them, and turning them into features."""
