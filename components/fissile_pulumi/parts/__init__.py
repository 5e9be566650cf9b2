"""One component for each service. docs/components.md says how to add one."""
