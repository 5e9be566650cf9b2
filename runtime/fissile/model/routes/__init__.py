"""Conflicts between HTTP routes of several namespaces: host ownership, overlapping paths and Ingress grants."""
