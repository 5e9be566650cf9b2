"""The reverse proxy: a keep-alive connection pool that streams calls to an upstream."""
