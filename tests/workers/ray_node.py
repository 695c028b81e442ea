"""Run one Ray node until stdin closes: ray_node.py FOLDER CPUS [HEAD]. Prints its address and id.

`ray start` will not do. Even with the dashboard and usage statistics off, it starts an API server
that asks cloud metadata services where it is running.
"""

import sys

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import get_node_ip_address

MIN_OBJECT_STORE = 80 * 2**20


class NodeWithoutApiServer(Node):
    def start_api_server(self, **_):
        pass


def main(folder, cpus, head=None):
    assert hasattr(Node, "start_api_server"), "Ray has renamed what must be kept from starting"
    params = RayParams(
        gcs_address=head,
        node_ip_address=get_node_ip_address(),
        num_cpus=int(cpus),
        num_gpus=0,
        resources={"TPU": 0},  # a TPU's details also come from a metadata service
        object_store_memory=MIN_OBJECT_STORE,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        temp_dir=folder,
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=0,
    )
    node = NodeWithoutApiServer(params, head=head is None)
    print(node.gcs_address, node.node_id, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
