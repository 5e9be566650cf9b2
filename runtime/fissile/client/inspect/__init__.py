"""Reads how resources are doing: readiness, build logs and metrics."""
