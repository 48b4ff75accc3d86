"""Other systems, each on a workload of the benchmark. Run them as `python -m peers.NAME`."""

import os

# Set here, before any peer loads. Without the first, TensorFlow asks a cloud's metadata server
# for credentials; without the second, it would reach its own processes through a proxy.
os.environ.update(NO_GCE_CHECK="true", no_grpc_proxy="127.0.0.1")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Its default depends on the processor.
