# The README's steps, with the released Pulumi CLI, Docker and the public base images.
name: Install on kind

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: kind-${{ github.ref }}
  cancel-in-progress: true

jobs:
  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.11", cache: pip, cache-dependency-path: constraints.txt }
      - uses: helm/kind-action@v1
        with: { cluster_name: fissile, version: v0.33.0, kubectl_version: v1.37.0 } # kind pins its node's image
      - uses: pulumi/actions@v6
        with: { pulumi-version: 3.277.0 }
      - run: make setup
      - run: .venv/bin/fissile images push --kind fissile --only platform,python,python-builder --engine docker
      - run: .github/scripts/install-and-call.sh
        env:
          PULUMI_BACKEND_URL: file://${{ runner.temp }}
          PULUMI_CONFIG_PASSPHRASE: for-a-cluster-that-ends-with-this-job
      - if: failure()
        run: kubectl get pods,events --all-namespaces
