#!/bin/bash
# One sweep on the nodes of a SLURM job. Activate seqml's environment, and give the arguments of `seqml sweep`:
#
#   sbatch --nodes=4 --gpus-per-node=2 slurm.sh mine.yaml resources.gpus=0.25
#
#SBATCH --job-name=seqml
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

requeues=${SEQML_REQUEUES:-10}        # how often the job may go back to the queue
patience=${SEQML_PAUSE_SECONDS:-180}  # of the 300 seconds above, how long trials get to save themselves

say() { echo "seqml job on $SLURMD_NODENAME: $*" >&2; }

# Starts this node's Ray, with the job's share of the node, on ports that the system picks.
start_ray() {
  local cpus=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE} gpus=${SLURM_GPUS_ON_NODE:-0} temp=${TMPDIR:-/tmp}
  local megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cpus + ${SLURM_MEM_PER_GPU:-0} * gpus))}
  # Ray would give its object store 30% of the whole node's memory. 0 means that the job has it all.
  local most=$((megabytes * 2 ** 20 * 3 / 10)) shared=$(($(df --output=avail -B1 /dev/shm | tail -n 1) * 95 / 100))
  # It would put all of it on disk if it were larger than the shared memory.
  ((shared > 2 ** 30 && (!most || shared < most))) && most=$shared
  ((most)) && export RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=$most
  # The address by which SLURM reaches this node. Where that is loopback, Ray chooses.
  local host ip
  host=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
  ip=$(getent ahostsv4 "$host" | awk '$1 !~ /^127\./ {print $1; exit}')

  ((${#temp} <= 22)) || temp=/tmp  # Ray's sockets need a short path
  trap end_ray EXIT
  trap 'trap "" TERM; exit 143' TERM
  folder=$(mktemp -d "$temp/seqml-XXXXXXXX") || exit
  echo '{}' > "$folder/ray_bootstrap_config.yaml"  # in its HOME, or Ray asks cloud metadata services
  # Trials get SEQML_HOME as their HOME.
  PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local} SEQML_HOME=$HOME HOME=$folder SEQML_SCRATCH=$folder \
    setsid ray start --block "$@" --node-name="$SLURMD_NODENAME" ${ip:+"--node-ip-address=$ip"} \
    --num-cpus="$cpus" --num-gpus="$gpus" --temp-dir="$folder/r" --include-log-monitor=false \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 &> "$folder/ray.log" &
  ray=$!
  disown
}

check_ray() {
  kill -0 "$ray" 2> /dev/null && return
  say "Ray has stopped. It said:"
  tail -n 40 "$folder/ray.log" >&2
  exit 1
}

# Ends the session that start_ray began, and no other Ray of this user.
end_ray() {
  trap '' TERM
  local members
  for _ in {1..50}; do
    members=$(ps -o pid=,stat= -s "$ray" 2> /dev/null | awk '$2 !~ /^Z/ {print $1}')
    [[ $members ]] || break
    kill -KILL $members 2> /dev/null
    sleep 0.1
  done
  rm -rf "$folder"
  wait
}

# On every node but the head's, runs Ray until the standard input ends.
join_head() {
  [[ $SLURMD_NODENAME == "$1" ]] && return
  start_ray --address="$2"
  until timeout 2 cat; do check_ray; done  # bash 5.2's `read -t` can crash on a trapped signal
}

(($#)) || { say "name a sweep file, as in: sbatch slurm.sh mine.yaml"; exit 2; }
hash seqml ray || { say "activate the environment that has seqml before sbatch."; exit 2; }
warned=
trap 'warned=yes' USR1

unset RAY_ADDRESS
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
export RAY_enable_worker_prestart=0 RAY_prestart_worker_first_driver=0 RAY_enable_metrics_collection=0
export RAY_task_events_report_interval_ms=0 RAY_worker_niceness=0 GRPC_DNS_RESOLVER=native
export DASHBOARD_METRIC_PORT=0

# Ray always serves ray:// addresses, and for that port alone it takes no 0.
port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
start_ray --head --port=0 --include-dashboard=false --no-monitor --ray-client-server-port="$port"
until [[ -s $folder/r/ray_current_cluster ]]; do
  check_ray
  sleep 1
done
address=$(< "$folder/r/ray_current_cluster")
say "Ray's head is at $address, after ${SLURM_RESTART_COUNT:-0} of at most $requeues requeues."

# The step spans all the nodes, so that whatever the job asked for fits it. Its input ends with the head.
tail --pid="$ray" -f /dev/null |
  srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
    --cpus-per-task="${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}" \
    --export=ALL --mpi=none --kill-on-bad-exit=0 --wait=0 \
    bash -c "$(declare -f say start_ray check_ray end_ray join_head); join_head \"\$@\"" \
    seqml-node "$SLURMD_NODENAME" "$address" &

seqml sweep "$@" --address "$address" &
sweep=$!

deadline=
while kill -0 "$sweep" 2> /dev/null; do
  if [[ $warned && ! $deadline ]]; then
    say "the time limit is near, so the sweep pauses."
    kill -USR1 "$sweep"
    deadline=$((SECONDS + patience))
  elif [[ $deadline ]] && ((SECONDS > deadline)); then
    say "the sweep has not ended in time, so it is interrupted."
    kill -TERM "$sweep"
    deadline=$((SECONDS + 60))  # a second signal skips the report
  fi
  sleep 1
done
wait "$sweep"
code=$?
trap '' TERM  # a requeue sends it

if [[ $deadline ]] && ((code == 138 || code == 143)); then
  if ((${SLURM_RESTART_COUNT:-0} < requeues)); then
    say "going back to the queue."
    # `Incomplete` leaves a cancelled job cancelled. The plain id of an array's last task means the whole array.
    job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    scontrol requeue Incomplete "${job:-$SLURM_JOB_ID}"
  else
    say "no requeue is left. Submit the job again to go on."
  fi
fi
exit "$code"
