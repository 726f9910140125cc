"""Fit a line with DistributedDataParallel. Each node's data hides half of the answer, so only all can find it."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist

on_gpus = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
dist.init_process_group("nccl" if on_gpus else "gloo")

answer = torch.tensor([3.0, -2.0], device=device)
inputs = torch.zeros(32, 2, device=device)
inputs[:, int(os.environ["TPI_NODE_RANK"]) % 2] = torch.linspace(-1, 1, 32)

line = torch.nn.Linear(2, 1, bias=False).to(device)
model = torch.nn.parallel.DistributedDataParallel(line)
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
for _ in range(40):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs)[:, 0], inputs @ answer).backward()
    optimizer.step()

weights = [round(weight, 3) for weight in line.weight[0].tolist()]
assert weights == answer.tolist(), f"rank {dist.get_rank()} learned {weights}"
if dist.get_rank() == 0:
    print(f"{dist.get_world_size()} processes learned {weights}")
    Path("weights.json").write_text(json.dumps(weights))
del model  # While it lives, so do the threads of gloo, which can abort Python as it exits.
dist.destroy_process_group()
