"""One component for each service. docs/operate/components.md says how to add one."""
