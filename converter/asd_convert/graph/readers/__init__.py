"""Read models into graphs. Each reader raises UnsupportedGraph, with the cause, for what the form cannot hold."""
