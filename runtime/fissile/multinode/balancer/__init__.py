"""Fn's `lb` node: places functions on runners."""
