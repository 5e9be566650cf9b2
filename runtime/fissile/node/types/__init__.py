"""The node types of `fissile start`: `all` and `api` in `embedded`, `lb` in `balancer`, `pure-runner` in `runner`."""
