#!/usr/bin/env bash
# manifest-diff.sh OLD NEW STACK...
# Renders each stack in two checkouts, and prints the difference as Markdown.
set -euo pipefail

old=$1 new=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A job's summary holds 1 MiB.
most_bytes=250000
fence='```'

for stack in "$@"; do
  mkdir -p "$work/old/$stack"
  if [ -e "$old/stacks/Pulumi.$stack.yaml" ]; then
    make --silent -C "$old" render STACK="$stack" OUT="$work/old/$stack" >&2
  fi
  make --silent -C "$new" render STACK="$stack" OUT="$work/new/$stack" >&2
  (cd "$work" && diff -ruN "old/$stack" "new/$stack" >changes) || [ $? = 1 ]

  printf '### Manifests of %s\n\n' "$stack"
  if [ -s "$work/changes" ]; then
    # An indented line cannot close the fence.
    printf '%sdiff\n%s\n%s\n\n' $fence "$(head -c $most_bytes "$work/changes" | sed "s/^ *$fence/    &/")" $fence
    [ "$(wc -c <"$work/changes")" -le $most_bytes ] || printf 'Cut at %s bytes.\n\n' $most_bytes
  else
    printf 'No change.\n\n'
  fi
done
