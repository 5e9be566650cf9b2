#!/bin/sh
case $HTTP_X_PROBE in
    request) printf '%s %s %s' "$REQUEST_METHOD" "$REQUEST_URI" "$HTTP_X_VALUE" ;;
    echo) cat ;;
    variable) printf '%s' "$PROBE_VARIABLE" ;;
    log) echo "$HTTP_X_VALUE" >&2 ;;
    fail) echo "$HTTP_X_VALUE"; echo "$HTTP_X_VALUE" >&2; exit 3 ;;
    shell) sh "$HTTP_X_VALUE" ;;
esac
