name: fissile
description: The Fissile serverless platform
runtime:
  name: python
  options:
    virtualenv: .venv # `make setup` makes it
main: infra
stackConfigDir: stacks
