"""An adapter for each style of handler: Flask, FastAPI, Fn's FDK, WSGI, ASGI and WebSockets."""
