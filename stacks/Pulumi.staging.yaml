# The shape of prod, smaller, and free to destroy. docs/settings.md lists every setting.
config:
  fissile:layout: split
  fissile:images:
    repository: registry.example.com/fissile # yours
  fissile:router:
    autoscaling:
      minReplicas: 1
      maxReplicas: 3
    service:
      type: LoadBalancer
  fissile:archives:
    s3:
      bucket: example-fissile-staging # yours
      keepOnDestroy: false
  fissile:keda:
    mode: install
