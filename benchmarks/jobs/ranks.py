"""Train under `torchrun`, with DDP, FSDP2 or tensor parallelism, as the argument says."""

import sys

import torch
import torch.distributed as dist
from common import DEVICE, blocks, train
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
width = 256 if sys.argv[1] == "ddp" else 32  # weights for two buckets, so that the graph is cut
mesh, model = init_device_mesh(DEVICE, (dist.get_world_size(),)), blocks(width, depth=2)
if sys.argv[1] == "ddp":
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))
elif sys.argv[1] == "fsdp2":
    for block in model:
        block.compile()
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
else:
    for block in model:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
        block.compile()
torch.manual_seed(0 if sys.argv[1] == "tp" else dist.get_rank())
train(model, 3, (8, width), optimizer=torch.optim.AdamW(model.parameters(), foreach=False))
dist.destroy_process_group()
