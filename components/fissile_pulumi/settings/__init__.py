"""The components' arguments as typed values, and how stack config becomes them.

The comment beside or above a field is its entry in docs/reference/settings.md.
"""
