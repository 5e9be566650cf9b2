"""Beside each worker: loads its code and admits its calls. Every pod pays for what this package imports."""
