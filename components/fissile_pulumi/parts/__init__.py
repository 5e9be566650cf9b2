"""One component for each service. docs/internals/contributing.md says how to add one."""
