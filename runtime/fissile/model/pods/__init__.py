"""Rules for the pod specs that users write: the allow-list, and the Secrets and ConfigMaps they name."""
