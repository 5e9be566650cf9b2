"""Keeps workers that have already imported a function's large libraries."""
