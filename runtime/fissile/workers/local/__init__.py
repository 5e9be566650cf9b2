"""Workers as processes and containers on this machine."""
