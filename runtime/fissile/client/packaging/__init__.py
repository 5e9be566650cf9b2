"""Packs a project's files into an archive."""
