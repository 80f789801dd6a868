"""Trains the network of digits.py under DistributedDataParallel: stock, accelerated and compiled.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/distributed.py

On several machines, give torchrun `--nnodes` and `--node-rank`, and the first one's address.
"""

from __future__ import annotations

import sys

import torch
from digits import compare, digits, network
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset


def main() -> int:
    distributed.init_process_group("gloo")
    rank, processes = distributed.get_rank(), distributed.get_world_size()

    # Every process makes the same data and the same network, and trains on an equal share.
    torch.manual_seed(0)
    training, testing = digits()
    share = TensorDataset(*training[rank : len(training) // processes * processes : processes])
    match = compare(network(), share, testing, DistributedDataParallel, is_shown=rank == 0)
    distributed.destroy_process_group()
    return 0 if match else 1


if __name__ == "__main__":
    sys.exit(main())
