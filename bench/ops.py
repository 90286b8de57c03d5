"""Times rows of op-table.ts in PyTorch. ops.ts sends each as a line of JSON, and reads a line in reply."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from timing import ON_GPU, Step, mean_time, median_time
from torch import Tensor, nn

DEVICE = "cuda" if ON_GPU else "cpu"

# The ops whose name or arguments are not PyTorch's.
SPELLINGS: dict[str, Callable[..., Any]] = {
    "crossEntropyLoss": F.cross_entropy,
    "forward": nn.Module.__call__,
    "index": lambda x, *indices: x[indices],
    "layerNorm": lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    "max": torch.amax,
    "min": torch.amin,
    "randperm": lambda n: torch.randperm(n, device=DEVICE),
    "to": lambda x, dtype: x.to(getattr(torch, dtype)),
}


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", name)


def find_op(name: str) -> Callable[..., Any]:
    namespace, _, own = snake_case(name).rpartition(".")
    homes = [getattr(torch, namespace)] if namespace else [F, torch, Tensor]
    return SPELLINGS.get(name) or getattr(next(home for home in homes if hasattr(home, own)), own)


def make_arguments(specs: list[Any], leaves: list[Tensor]) -> tuple[list[Any], dict[str, Any]]:
    args = [make(spec, leaves) for spec in specs]
    options = args.pop() if isinstance(args[-1], dict) else {}
    return args, {snake_case(key): value for key, value in options.items()}


def make(spec: Any, leaves: list[Tensor]) -> Any:
    """Makes an argument, and adds whatever needs a gradient to `leaves`."""
    match spec:
        case list():
            return [make(item, leaves) for item in spec]
        case {"layer": name, "args": specs}:
            args, options = make_arguments(specs, leaves)
            layer = getattr(nn, name)(*args, **options).to(DEVICE)
            leaves += layer.parameters()
            return layer
        case {"shape": shape, "dtype": dtype}:
            if "high" in spec:
                values = torch.randint(spec.get("low", 0), spec["high"], shape)
            else:
                values = torch.empty(shape).uniform_(spec.get("low", 0.1), 1.1)
            if "diagonal" in spec:
                values.diagonal(0, -2, -1).add_(spec["diagonal"])
            tensor = values.to(DEVICE, getattr(torch, dtype)).permute(*spec.get("permute", range(len(shape))))
            if spec.get("requiresGrad"):
                leaves.append(tensor.requires_grad_())
            return tensor
    return spec


def step_of(name: str, *specs: Any) -> Step:
    op, leaves = find_op(name), []
    args, options = make_arguments(list(specs), leaves)

    def forward() -> Tensor:
        result = op(*args, **options)
        return result if isinstance(result, Tensor) else result[0]

    if not leaves:
        return forward
    upstream = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), leaves, upstream)[0]


if __name__ == "__main__":
    torch.manual_seed(0)
    # On both sides float32 means float32.
    torch.backends.cudnn.allow_tf32 = False
    for line in sys.stdin:
        row, round_ms, seconds = json.loads(line)
        step = step_of(*row)
        mean_time(step, 2)
        print(median_time(step, round_ms, seconds), flush=True)
