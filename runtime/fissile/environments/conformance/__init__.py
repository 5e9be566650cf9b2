"""The checks that every environment's server must pass. See docs/environments.md for running them on your own."""
