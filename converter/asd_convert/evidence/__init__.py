"""What is known about a bundle: its metrics, the checks on its data, and how it compares with another."""
