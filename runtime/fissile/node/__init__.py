"""Wires roles into one process. The only place that imports several services."""
