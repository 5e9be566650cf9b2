"""The checks that every environment's server must pass. docs/functions/languages/custom.md says how to run them."""
