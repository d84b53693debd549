"""Holds a Ray cluster on loopback, until its input closes. Each line of input is a number of GPUs, and adds a node."""

import json
import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this process would ask cloud metadata services where it runs.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *args, **kwargs: None

cluster = Cluster()
try:
    for line in sys.stdin:
        head = {} if cluster.head_node else {"include_dashboard": False, "no_monitor": True}
        node = cluster.add_node(node_ip_address="127.0.0.1", num_gpus=int(line), include_log_monitor=False, **head)
        print(json.dumps({"address": cluster.address, "pid": node.all_processes["raylet"][0].process.pid}), flush=True)
finally:
    cluster.shutdown()
