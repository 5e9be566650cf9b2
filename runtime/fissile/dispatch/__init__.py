"""Delivers an event to a function under a retry policy. Timers, watches and queues all use it.

`client` signs calls to the router, `dispatcher` makes and retries attempts, and `recording` counts and logs them.
"""
