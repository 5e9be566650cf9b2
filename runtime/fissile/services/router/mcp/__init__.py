"""Functions as MCP tools, at /mcp. Only `server` imports the mcp package, and only once a client has connected."""
