"""The HTTP/1.1 server of the router and the agent, as an asyncio Protocol with no task per request."""
