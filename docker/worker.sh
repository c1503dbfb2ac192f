#!/usr/bin/env bash
# A Ray node for trials. It ends when it loses its head, and joins the next one when it is restarted.
set -euo pipefail
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
exec ray start --block "$@"
