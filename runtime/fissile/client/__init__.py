"""The blocking client library that the CLI and the Pulumi components share. It is quick to import."""
