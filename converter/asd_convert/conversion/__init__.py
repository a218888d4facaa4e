"""From a source model to a file for a target."""
