"""Fn's `pure-runner` node: runs workers for load balancers."""
