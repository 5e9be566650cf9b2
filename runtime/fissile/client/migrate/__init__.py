"""Migrates archives between Fission and Fissile."""
