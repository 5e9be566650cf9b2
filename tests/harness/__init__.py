"""What `full` tests stand on: installed programs, a real cluster, images and the Pulumi engine.

docs/internals/contributing.md says how to use it.
"""
