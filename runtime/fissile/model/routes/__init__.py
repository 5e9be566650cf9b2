"""HTTP routes as values: path templates, conflicts, host ownership and Ingress rules."""
