"""Local workers that are containers."""
