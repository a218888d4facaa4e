"""Drawn faces, and seeded variations of any picture."""
