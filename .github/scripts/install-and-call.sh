#!/usr/bin/env bash
# install-and-call.sh [REPOSITORY]
# Installs the dev stack on the current cluster, calls a function and destroys the stack, as a newcomer would.
# Run it from the project's root, after `make setup` and `fissile images push`.
set -euxo pipefail

fissile=.venv/bin/fissile
export PULUMI_SKIP_CONFIRMATIONS=true
code=$(mktemp -d)
trap 'rm -rf "$code"' EXIT

pulumi stack select --create dev
[ $# = 0 ] || pulumi config set --path images.repository "$1"
pulumi up

printf 'def main():\n    return "hello from a pod"\n' >"$code/hi.py"
$fissile fn create --name hi --env python --code "$code/hi.py" --url /hi
answer=$($fissile fn test --name hi)
[ "$answer" = "hello from a pod" ]

pulumi preview --refresh --expect-no-changes
pulumi config set deleteUserData true
pulumi up
pulumi destroy
