"""Authentication between services: derived keys, signatures, signed tokens, presigned URLs and encryption."""
