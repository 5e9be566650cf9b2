"""Workers as pods."""
