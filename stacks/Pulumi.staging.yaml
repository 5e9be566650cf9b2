# The shape of prod, smaller, and free to destroy. docs/reference/settings.md lists every setting.
config:
  fissile:layout: split
  fissile:images:
    repository: registry.example.com/fissile # yours
  fissile:servedNamespaces: [] # a function's author can read every Secret in its namespace
  fissile:tenants:
    functions: {}
  fissile:router:
    autoscaling:
      minReplicas: 1
      maxReplicas: 3
    service:
      type: LoadBalancer # TLS alone. Its certificate is generated, until router.tls names yours
  fissile:timer:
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
      bucket: example-fissile-staging # yours
      keepOnDestroy: false
  fissile:database:
    engine: postgres # or your own, with existingSecret
  fissile:keda:
    mode: install
