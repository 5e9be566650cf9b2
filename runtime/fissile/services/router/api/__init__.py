"""The router's HTTP API for functions and their owners: calls, invocations, statistics, state and dead letters."""
