"""HTTP/1.1: the parser, the server, the reverse proxy, and the clients."""
