"""What the router does to HTTP messages: headers, CORS, paths, and its own responses and errors."""
