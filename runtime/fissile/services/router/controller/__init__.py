"""The router's control loops: trigger status, Ingresses, HTTPRoutes, host grants and trusted proxies."""
