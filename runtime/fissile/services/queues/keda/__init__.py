"""Triggers with `mqtkind: keda`: their Deployments and ScaledObjects."""
