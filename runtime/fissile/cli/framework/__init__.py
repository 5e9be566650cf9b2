"""The command-line framework: flag parsing, help, dispatch and output."""
