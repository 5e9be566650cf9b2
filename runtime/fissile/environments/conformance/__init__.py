"""The checks that every environment's server must pass. docs/functions/languages.md says how to run them."""
