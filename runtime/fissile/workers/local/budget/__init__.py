"""Keeps the workers of a node without Kubernetes within a memory budget."""
