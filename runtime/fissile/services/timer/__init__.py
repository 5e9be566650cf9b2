"""Calls functions on a schedule."""
