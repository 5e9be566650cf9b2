"""Where resources live: the Kubernetes API, or SQLite."""
