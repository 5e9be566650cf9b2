"""The executor across machines with no Kubernetes.

A runner (`runner`, `door`, `workers`, `memory`, `archives`) is the executor's core over local workers. A load balancer
(`balancer`, `scaler`, `pools`, `roster`, `client`, `placement`) has the reconcilers, and shares its router's demand
out among the runners. `protocol` is what they say to each other.
"""
