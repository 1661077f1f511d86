"""Hold a two-node Ray on loopback: print its address, and kill a node for each line of input."""

import json
import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    size = {"object_store_memory": 2**27, "num_gpus": 0, "num_cpus": 1}
    head = size | {"include_dashboard": False, "temp_dir": sys.argv[1]}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    node = cluster.add_node(**size)
    print(json.dumps(cluster.address), flush=True)
    for _ in sys.stdin:
        cluster.remove_node(node, allow_graceful=False)
        print("removed", flush=True)
    cluster.shutdown()
