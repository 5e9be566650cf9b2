"""Turns a project into resources, and applies them."""
