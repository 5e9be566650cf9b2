name: signer
description: A JSON API with a secret, declared in Pulumi
requiredPulumiVersion: ">=3.219.0"
runtime:
  name: python
  options:
    virtualenv: ../../.venv # `make setup` makes it
