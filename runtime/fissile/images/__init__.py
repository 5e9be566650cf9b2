"""The container images: which there are, what they are built from, their tags, and pushing them."""
