"""One Ray node: python node.py FOLDER NAME CPUS GPUS [HEAD]. It ends when its standard input does.

`ray start` cannot be kept to loopback, so this makes the node as `ray.cluster_utils.Cluster` does, but in a
process of its own: each node then has its own environment and its own view of the files.
"""

import sys
from pathlib import Path

from ray._private.node import Node
from ray._private.parameter import RayParams


def main(folder, name, cpus, gpus, head=None):
    parameters = RayParams(
        gcs_address=head,
        num_cpus=int(cpus),
        num_gpus=int(gpus),
        object_store_memory=150 * 2**20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        temp_dir=None if head else f"{folder}/r",
    )
    node = Node(parameters, head=not head)
    Path(folder, f"{name}.part").write_text(node.gcs_address)
    Path(folder, f"{name}.part").rename(f"{folder}/{name}.ready")
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
