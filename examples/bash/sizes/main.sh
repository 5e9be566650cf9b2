#!/bin/bash
# The function's folder is on PATH, and build.sh has compiled `commas` into it.
bytes=0
[[ $REQUEST_URI =~ [?\&]bytes=([0-9]+) ]] && bytes=${BASH_REMATCH[1]}
echo "$(commas "$bytes") bytes"
