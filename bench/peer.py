"""Times one workload of workloads.ts in PyTorch, as measure.ts does, and prints one line of JSON.

usage: peer.py WORKLOAD eager|compiled SECONDS
"""

import itertools
import json
import math
import resource
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

Step = Callable[[], Tensor]
NAME, MODE, SECONDS = sys.argv[1:]
WARM_UP_STEPS = 4
ROUND_MS = 200


def training(model: nn.Module, make_input: Callable[[], Tensor], classes: int, label_shape: list[int]) -> Step:
    # The fused optimizer is PyTorch's fastest on the CPU.
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    batches = itertools.cycle([(make_input(), torch.randint(classes, label_shape)) for _ in range(4)])
    model.train()

    def loss_of(inputs: Tensor, labels: Tensor) -> Tensor:
        output = model(inputs)
        return cross_entropy(getattr(output, "logits", output).view(-1, classes), labels.view(-1))

    if MODE == "compiled":
        loss_of = torch.compile(loss_of)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(*next(batches))
        loss.backward()
        optimizer.step()
        return loss

    return step


def language_model(model: nn.Module, vocabulary: int, shape: list[int]) -> Step:
    return training(model, lambda: torch.randint(vocabulary, shape), vocabulary, shape)


def add_tiny() -> Step:
    term = torch.randn(4)

    def step() -> Tensor:
        total = term
        for _ in range(1000):
            total = total + term
        return total

    return step


def matmul() -> Step:
    a, b = torch.randn(1024, 1024), torch.randn(1024, 1024)
    return lambda: a @ b


def mlp(batch: int, *widths: int) -> Step:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.ReLU(), nn.Linear(*pair))]
    return training(nn.Sequential(*layers[1:]), lambda: torch.randn(batch, widths[0]), widths[-1], [batch])


def cnn(batch: int, side: int, first: int, second: int) -> Step:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)]

    model = nn.Sequential(*stage(1, first), *stage(first, second), nn.Flatten(), nn.Linear(second * (side // 4) ** 2, 10))
    return training(model, lambda: torch.randn(batch, 1, side, side), 10, [batch])


class CausalBlock(nn.TransformerEncoderLayer):
    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__(width, heads, 4 * width, dropout=0.0, activation="gelu", batch_first=True, norm_first=True)
        self.mask = nn.Transformer.generate_square_subsequent_mask(length)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x, self.mask, is_causal=True)


def gpt(batch: int, length: int, width: int, heads: int, vocabulary: int) -> Step:
    blocks = [CausalBlock(width, heads, length) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary))
    return language_model(model, vocabulary, [batch, length])


def distilgpt2(use_cache: bool) -> nn.Module:
    from transformers import GPT2LMHeadModel

    return GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=use_cache)


def generation() -> Step:
    model, prompt = distilgpt2(use_cache=True), torch.arange(1000, 1008).unsqueeze(0)
    options = {
        "max_new_tokens": 64,
        "do_sample": False,
        "eos_token_id": None,
        "attention_mask": torch.ones_like(prompt),
    }
    return lambda: model.generate(prompt, **options)


def resnet18() -> Step:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return training(model, lambda: torch.randn(16, 3, 224, 224), 1000, [16])


WORKLOADS: dict[str, Callable[[], Step]] = {
    "add-tiny": add_tiny,
    "matmul": matmul,
    "mlp-tiny": lambda: mlp(32, 16, 32, 32, 4),
    "mlp": lambda: mlp(128, 784, 256, 128, 10),
    "mlp-odd": lambda: mlp(101, 633, 301, 77, 13),
    "cnn": lambda: cnn(64, 28, 32, 64),
    "cnn-odd": lambda: cnn(37, 33, 21, 53),
    "gpt-tiny": lambda: gpt(16, 128, 128, 4, 256),
    "gpt-odd": lambda: gpt(11, 101, 150, 5, 333),
    "distilgpt2": lambda: language_model(distilgpt2(use_cache=False), 50257, [4, 128]),
    "generation": generation,
    "resnet18": resnet18,
}


def main(name: str, seconds: float) -> dict[str, float]:
    torch.manual_seed(0)
    step = WORKLOADS[name]()

    def milliseconds(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            result = step()
        result.flatten()[0].item()
        return (time.perf_counter() - began) * 1000 / steps

    warm_up = milliseconds(WARM_UP_STEPS) * WARM_UP_STEPS / 1000
    steps = math.ceil(ROUND_MS / milliseconds(1))
    rounds, end = [], time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < end:
        rounds.append(milliseconds(steps))
    # Linux counts in KiB, and macOS in bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"ms": sorted(rounds)[len(rounds) // 2], "warmUpSeconds": warm_up, "peakMiB": peak}


if __name__ == "__main__":
    print(json.dumps(main(NAME, float(SECONDS))))
