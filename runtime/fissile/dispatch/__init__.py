"""Delivers an event to a function under a retry policy. Timers, watches and queues all use it.

`client` signs calls to the router, `dispatcher` makes an attempt and classifies its result, and `retry` decides whether
another follows. `recording` adds counters and logs for each trigger.
"""
