"""Delivers an event to a function under a retry policy. Timers, watches and queues all use it."""
