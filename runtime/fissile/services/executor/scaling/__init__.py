"""Starts and stops each function's workers to match its demand."""
