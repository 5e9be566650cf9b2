"""What `full` tests stand on: installed programs, a real cluster, images and the Pulumi engine.

docs/internals/harness.md says how to use it.
"""
