# A Deployment and an account for each service, with a standby for all that calls need, and for timers.
# docs/operate/production.md says what to fill in, and docs/reference/settings.md lists every setting.
config:
  fissile:layout: split
  fissile:protect: true
  fissile:images:
    repository: registry.example.com/fissile # yours
  fissile:servedNamespaces: [] # a function's author can read every Secret in its namespace
  fissile:tenants:
    functions: {}
  fissile:router:
    autoscaling:
      minReplicas: 2
      maxReplicas: 10
    resources:
      requests:
        cpu: 500m
        memory: 256Mi
      limits:
        memory: 1Gi
    service:
      type: LoadBalancer # TLS alone. Its certificate is generated, until router.tls names yours
  fissile:executor:
    replicas: 2
    resources:
      requests:
        cpu: 100m
        memory: 256Mi
      limits:
        memory: 1Gi
  fissile:webhook:
    replicas: 2
  fissile:storagesvc:
    replicas: 2
  fissile:timer:
    replicas: 2
    resources:
      requests:
        cpu: 20m
  fissile:kubewatcher:
    resources:
      requests:
        cpu: 20m
  fissile:canary:
    resources:
      requests:
        cpu: 20m
  fissile:archives:
    s3:
      bucket: example-fissile-prod # yours
      keepOnDestroy: true
  fissile:database:
    engine: postgres # one pod with a volume. For failover, name your own server in existingSecret
  fissile:logs:
    enabled: true
    influxdb:
      resources:
        requests:
          memory: 512Mi
        limits:
          memory: 2Gi
  fissile:keda:
    mode: install
    replicas: 2
