#!/bin/bash
# Uses an installed reaper: the library, a sweep and the guardian. Run it under tools/sandbox, beside demo.py.
set -euo pipefail
[ "${REAPER_SANDBOX:-}" = "$(readlink /proc/self/ns/pid)" ]
token=smoke$RANDOM$RANDOM
eventually() { for _ in $(seq 200); do "$@" >/dev/null && return; sleep 0.05; done; false; }
gone() { ! pgrep -f "$1"; }

python demo.py >/dev/null

(trap '' TERM && exec -a "$token" sleep 100) &
disown
eventually pgrep -f "^$token"
python -m reaper sweep "$token" --grace 0.1 | grep 'procs=0 .* reaped=1' >/dev/null

reaper run -- setsid --fork --wait bash -c "exec -a $token sleep 100" &
disown
eventually pgrep -f "^$token"
kill -KILL $!
eventually gone "$token"
