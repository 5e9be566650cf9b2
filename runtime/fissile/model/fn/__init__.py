"""Fn's apps, functions and triggers: their rules, and the resources that they are stored as."""

INVOKE_PREFIX = "/invoke/"
TRIGGER_PREFIX = "/t/"
