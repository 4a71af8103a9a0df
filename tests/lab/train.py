"""An ordinary data-parallel training script. It knows nothing of fabriclens."""

import itertools
import os
import time

import torch
import torch.distributed as dist

rank = int(os.environ["SLURM_PROCID"])
dist.init_process_group("gloo", rank=rank, world_size=int(os.environ["SLURM_NTASKS"]))
model = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in itertools.count():
    began = time.perf_counter()
    batch = torch.randn(128, 512)
    loss = torch.nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0:
        print(f"step {step} loss {loss.item():.4f} time {time.perf_counter() - began:.4f}s", flush=True)
