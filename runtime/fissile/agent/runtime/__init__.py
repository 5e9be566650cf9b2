"""The agent's client for the language server that runs the function."""
