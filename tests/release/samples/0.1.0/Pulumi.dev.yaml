config:
  fissile:archives:
    volume:
      size: 2Gi
  fissile:images:
    repository: localhost:5000/fissile
  fissile:layout: compact
  fissile:router:
    options:
      debugErrors: true
    service:
      nodePort: 31314
      type: NodePort
    url: http://10.243.0.1:31314
  fissile:tenants:
    other-team:
      podSecurity: restricted
    team:
      podSecurity: restricted
      quota:
        pods: 30
      serviceAccounts:
        app: {}
