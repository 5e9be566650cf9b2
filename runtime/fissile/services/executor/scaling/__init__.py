"""Autoscaling. `policy` decides from a `snapshot`, `scaler` acts on that, and `fleet` holds every function's scaler."""
