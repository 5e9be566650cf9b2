"""Pulumi components that install Fissile and deploy functions to it."""
