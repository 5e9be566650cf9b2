name: fissile
description: The Fissile serverless platform
requiredPulumiVersion: ">=3.219.0"
runtime:
  name: python
  options:
    # `make setup` makes it. Dynamic providers look for it in `main`'s folder, so infra/.venv is a link to it.
    virtualenv: .venv
main: infra
stackConfigDir: stacks
