"""`make bench`. docs/reference/performance.md gives the method, and `parts.py` says how to add a measurement."""
