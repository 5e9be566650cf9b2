name: signer
description: A JSON API with a secret, declared in Pulumi
runtime:
  name: python
  options:
    virtualenv: ../../.venv # `make setup` makes it
