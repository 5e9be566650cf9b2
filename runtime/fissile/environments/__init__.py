"""The language servers and builders. They run beside users' code and import nothing from the platform."""
