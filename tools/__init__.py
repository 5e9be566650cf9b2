"""Programs for contributors, which the wheel does not hold."""
