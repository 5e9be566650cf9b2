"""Where code runs: pods, or local processes and containers."""
