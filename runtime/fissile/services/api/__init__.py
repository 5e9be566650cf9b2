"""The management APIs: the embedded node's Kubernetes-shaped resource API, and Fn's `/v2`."""
