"""A builder's agent: it fetches a source, has the builder's container build it, and uploads the result."""
