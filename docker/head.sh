#!/usr/bin/env bash
# A Ray head that runs no trials, and `seqml serve` beside it, with this script's arguments.
# If either ends, so does the other, and the container can be restarted as a whole.
set -euo pipefail
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
echo '{}' > ~/ray_bootstrap_config.yaml  # without it, Ray asks cloud metadata services where it runs
(umask 077 && ray get-auth-token --generate > /dev/null)

trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
trap 'exit 143' TERM
ready=/tmp/ray/ray_current_cluster  # Ray writes it last
rm -f $ready
env -u SEQML_TOKEN ray start --head --port 6379 --num-cpus 0 --num-gpus 0 --include-dashboard=false --block &
until [ -s $ready ]; do
  kill -0 $!
  sleep 1
done
seqml serve --address auto --host 0.0.0.0 "$@" &
wait -n
