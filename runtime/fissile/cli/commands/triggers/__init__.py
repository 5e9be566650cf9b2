"""Commands for triggers and canaries."""
