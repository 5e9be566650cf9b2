# For kind or any small cluster: services share a pod, archives and SQLite are on volumes, and no cloud account is needed.
# The images are those of `fissile images push --kind NAME`. docs/reference/settings.md lists every setting.
config:
  fissile:layout: compact
  fissile:archives:
    volume:
      size: 2Gi
  fissile:database:
    engine: sqlite
    size: 2Gi
