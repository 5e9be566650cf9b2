"""Async calls and history, as one router takes part in them. docs/internals/invocations.md has the design."""
