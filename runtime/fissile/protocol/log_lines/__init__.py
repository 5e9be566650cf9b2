"""The lines of workers' logs, as the collector and the clients read them: formats, joining, and calls' marks."""
