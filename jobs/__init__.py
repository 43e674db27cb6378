"""Beam transforms and pipelines, sources, sinks, state and the command line."""
