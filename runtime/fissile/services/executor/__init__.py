"""The executor: turns Functions into Revisions, and Revisions into workers.

`reconcilers` read the Store and give each function an `Assignment`. `scaling` carries that out, on the empty workers
of `groups` and the loaded ones of `instances`. It never reads the Store, so a runner can use it too.
"""
