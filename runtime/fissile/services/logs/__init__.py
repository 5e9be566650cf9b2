"""Functions' output on a cluster: collected on each node, kept in InfluxDB, and read back by namespace."""
