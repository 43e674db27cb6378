"""Durable state, for incremental runs and streams. docs/state.md describes the format."""
