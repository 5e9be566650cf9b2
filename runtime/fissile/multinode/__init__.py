"""The executor across machines with no Kubernetes.

A `runner` runs the executor's fleet over its local workers. A `balancer` runs the reconcilers, and distributes its
router's demand among the runners. `protocol` has the messages between them.
"""
