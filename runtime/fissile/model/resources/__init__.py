"""One module per kind, which declares its type and its `Kind`.

A field's annotation is its schema. Its `Meta` description goes into the CRD and the resource reference. A comment
beside or above it goes into the reference alone.
"""
