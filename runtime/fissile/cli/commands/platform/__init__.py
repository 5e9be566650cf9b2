"""Commands for running and administering the platform."""
