"""Recipes as data, and the TOML files that hold them."""
