#!/usr/bin/env bash
# A Ray node for trials. It ends when it loses its head, and joins the next one when it is restarted.
set -euo pipefail
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
export GRPC_DNS_RESOLVER=native  # gRPC's own also waits for name servers outside, which may never answer
exec ray start --block "$@"
