"""Results for people and for CI systems. Every form is rendered from the same sections."""
