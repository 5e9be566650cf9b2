#!/bin/bash
case $REQUEST_URI in
    *do=ok*) echo "logged ${REQUEST_URI##*word=}" >&2; printf 'ok%s' "$HTTP_FISSILE_AGENT" ;;
    *do=close*) printf closed; exec >&- 2>&- ;;
    *do=reopen*) printf ab; printf cd > /dev/stdout ;;
    *do=fork-late*) { until [ -e "${REQUEST_URI##*until=}" ]; do sleep 0.01; done; echo "from the child"; } & printf parent ;;
    *do=fork-stay*) sleep 600 & printf %s $! ;;
    *do=fork*) sleep 600 & trap '' TERM; until [ "$(< /proc/$!/comm)" = sleep ]; do :; done; kill 0; wait $!; printf 'child: %s' $? ;;
esac
