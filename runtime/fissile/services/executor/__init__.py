"""Turns Functions into Revisions, and Revisions into workers.

`fleet` and what it uses are the core, which is handed Revisions and never reads the Store. `functions` and
`environments` are the reconcilers that feed it.
"""
