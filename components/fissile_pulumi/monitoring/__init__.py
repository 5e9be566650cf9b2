"""Monitors, alert rules and a dashboard, for Prometheus' operator and Grafana's sidecar."""

from fissile_pulumi.monitoring.component import Monitoring as Monitoring
from fissile_pulumi.monitoring.component import MonitoringArgs as MonitoringArgs
