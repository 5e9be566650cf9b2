"""The Kubernetes client: kubeconfigs, the REST protocol and port forwarding."""
