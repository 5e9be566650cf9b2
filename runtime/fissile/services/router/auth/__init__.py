"""Authenticates callers: JWT login on the public listener, signatures on the internal one."""
