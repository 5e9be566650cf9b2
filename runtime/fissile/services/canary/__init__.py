"""Moves a route's weight to a new function in steps, and back if that fails."""
