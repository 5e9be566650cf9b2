"""Imports a function's code, and pauses the import for preloading."""
