"""Pure builders: settings in, Kubernetes manifests out. A value that is a Pulumi output passes through unread."""
