"""Pack, apply, wait and call: what the CLI and the Pulumi components share. Synchronous, and quick to import."""
