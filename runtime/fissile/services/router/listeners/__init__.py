"""The router's request handlers: the public listener, the internal one, and health probes."""
