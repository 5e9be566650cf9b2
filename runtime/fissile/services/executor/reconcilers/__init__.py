"""Reconciles Functions and Environments: makes Revisions and writes status."""
