"""Runs calls: blocking handlers on threads, and async ones on an event loop."""
