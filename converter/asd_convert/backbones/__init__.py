"""Source models: the registry, and one small adapter for each framework."""
