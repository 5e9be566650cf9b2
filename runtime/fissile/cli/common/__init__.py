"""Helpers that several command groups share."""
