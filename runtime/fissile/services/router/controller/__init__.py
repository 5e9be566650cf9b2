"""The router's control loops: trigger status, Ingresses, host grants and trusted proxies."""
