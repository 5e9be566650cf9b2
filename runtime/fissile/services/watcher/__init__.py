"""Calls functions when Kubernetes objects change."""
