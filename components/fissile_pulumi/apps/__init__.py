"""Applications as resources: functions, their environments and their triggers."""
