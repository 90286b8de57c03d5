"""Times one workload of workloads.ts in PyTorch, as measure.ts does, and prints one line of JSON.

usage: peer.py WORKLOAD eager|compiled SECONDS
"""

import contextlib
import itertools
import json
import os
import resource
import sys
from collections.abc import Callable

import architectures
import fine_tuning
import torch
from timing import ON_GPU, Step, mean_time, median_time
from torch import Tensor, distributed, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

NAME, MODE, SECONDS = sys.argv[1:]
WARM_UP_STEPS = 4
ROUND_MS = 200
RANKS = int(os.environ.get("WORLD_SIZE", "1"))


def training(
    model: nn.Module, make_input: Callable[[], Tensor], classes: int, label_shape: list[int], is_mixed: bool = False
) -> Step:
    is_captured = ON_GPU and MODE == "compiled"
    # The fused optimizer is PyTorch's fastest.
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True, capturable=is_captured)
    batches = itertools.cycle([(make_input(), torch.randint(classes, label_shape)) for _ in range(4)])
    model.train()
    if RANKS > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def loss_of(inputs: Tensor, labels: Tensor) -> Tensor:
        output = model(inputs)
        return cross_entropy(getattr(output, "logits", output).reshape(-1, classes), labels.view(-1))

    if MODE == "compiled":
        loss_of = torch.compile(loss_of)

    def step(inputs: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(inputs.device.type, torch.bfloat16) if is_mixed else contextlib.nullcontext():
            loss = loss_of(inputs, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run = CapturedStep(step) if is_captured else step
    return lambda: run(*next(batches))


class CapturedStep:
    """Takes ordinary steps on a stream of its own until the last of the warm-up, and replays a CUDA graph from then."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self.step, self.calls = step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, *batch: Tensor) -> Tensor:
        self.calls += 1
        if self.calls < WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = self.step(*batch)
            self.stream.synchronize()
            return loss
        if self.calls == WARM_UP_STEPS:
            self.inputs = [part.clone() for part in batch]
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = self.step(*self.inputs)
        for place, part in zip(self.inputs, batch, strict=True):
            place.copy_(part)
        self.graph.replay()
        return self.loss


def classifier(model: nn.Module, shape: list[int], classes: int) -> Step:
    return training(model, lambda: torch.randn(shape), classes, shape[:1])


def language_model(model: nn.Module, vocabulary: int, shape: list[int], is_mixed: bool = False) -> Step:
    return training(model, lambda: torch.randint(vocabulary, shape), vocabulary, shape, is_mixed)


def add_tiny() -> Step:
    term = torch.randn(4)

    def step() -> Tensor:
        total = term
        for _ in range(1000):
            total = total + term
        return total

    return step


def matmul(size: int) -> Step:
    a, b = torch.randn(size, size), torch.randn(size, size)
    return lambda: a @ b


def mlp(batch: int, *widths: int) -> Step:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.ReLU(), nn.Linear(*pair))]
    return classifier(nn.Sequential(*layers[1:]), [batch, widths[0]], widths[-1])


def cnn(batch: int, side: int, first: int, second: int) -> Step:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)]

    model = nn.Sequential(
        *stage(1, first), *stage(first, second), nn.Flatten(), nn.Linear(second * (side // 4) ** 2, 10)
    )
    return classifier(model, [batch, 1, side, side], 10)


class CausalBlock(nn.Module):
    """What nn.TransformerEncoderLayer computes with norm_first, without that layer's copies."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.project(x).chunk(3, -1)]
        x = x + self.merge(scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.feed(x)


def gpt(
    batch: int, length: int, width: int, heads: int, vocabulary: int, layers: int = 4, is_mixed: bool = False
) -> Step:
    blocks = [CausalBlock(width, heads) for _ in range(layers)]
    head = [nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)]
    model = nn.Sequential(nn.Embedding(vocabulary, width), *blocks, *head)
    return language_model(model, vocabulary, [batch, length], is_mixed)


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
    return classifier(model, [16, 3, 224, 224], 1000)


def resnet18_256() -> Step:
    from torchvision.models import resnet18

    model = resnet18().to(memory_format=torch.channels_last)
    return training(model, lambda: torch.randn(256, 224, 224, 3).permute(0, 3, 1, 2), 1000, [256], is_mixed=True)


WORKLOADS: dict[str, Callable[[], Step]] = {
    "add-tiny": add_tiny,
    "matmul": lambda: matmul(1024),
    "matmul-4096": lambda: matmul(4096),
    "mlp-tiny": lambda: mlp(32, 16, 32, 32, 4),
    "mlp": lambda: mlp(128, 784, 256, 128, 10),
    "mlp-odd": lambda: mlp(101, 633, 301, 77, 13),
    "cnn": lambda: cnn(64, 28, 32, 64),
    "cnn-odd": lambda: cnn(37, 33, 21, 53),
    "gpt-tiny": lambda: gpt(16, 128, 128, 4, 256),
    "gpt-tiny-rank": lambda: gpt(16, 128, 128, 4, 256),
    "gpt-odd": lambda: gpt(11, 101, 150, 5, 333),
    "resnet": lambda: classifier(architectures.resnet([48, 96, 192], 100), [24, 3, 40, 40], 100),
    "mobile": lambda: classifier(architectures.mobile_net([24, 40, 80, 112], 100), [12, 3, 112, 112], 100),
    "unet": lambda: training(architectures.UNet(24, 2, 5), lambda: torch.randn(6, 3, 64, 64), 5, [6, 64, 64]),
    "lstm": lambda: language_model(architectures.RecurrentModel(nn.LSTM, 120, 160, 2), 120, [24, 80]),
    "gru": lambda: language_model(architectures.RecurrentModel(nn.GRU, 70, 96, 1), 70, [12, 150]),
    "table": lambda: training(
        architectures.table_model(150_000, 48, 16), lambda: torch.randint(150_000, [384, 16]), 2, [384]
    ),
    "gpt-bf16": lambda: gpt(8, 160, 320, 5, 2000, 3, is_mixed=True),
    "distilbert": fine_tuning.distilbert,
    "llama-lora": fine_tuning.llama_lora,
    "distilgpt2": lambda: language_model(distilgpt2(use_cache=False), 50257, [4, 128]),
    "generation": generation,
    "resnet18": resnet18,
    "gpt-small": lambda: gpt(16, 256, 384, 6, 4096, 6, is_mixed=True),
    "gpt2": lambda: gpt(16, 1024, 768, 12, 50304, 12, is_mixed=True),
    "resnet18-256": resnet18_256,
}


def agreed(value: float) -> float:
    """All ranks must take the same steps, so they go by rank 0's clock."""
    shared = [value]
    if RANKS > 1:
        distributed.broadcast_object_list(shared)
    return shared[0]


def main(name: str, seconds: float) -> dict[str, float]:
    torch.manual_seed(0)
    if RANKS > 1:
        distributed.init_process_group("gloo")
    # On both sides float32 means float32.
    torch.backends.cudnn.allow_tf32 = False
    # A default device that stayed set would slow every call.
    with torch.device("cuda" if ON_GPU else "cpu"):
        step = WORKLOADS[name]()
    warm_up = mean_time(step, WARM_UP_STEPS) * WARM_UP_STEPS / 1000
    ms = median_time(step, ROUND_MS, seconds, agreed)
    # Linux counts in KiB, and macOS in bytes.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    if ON_GPU:
        peak = torch.cuda.max_memory_allocated() / 2**20
    return {"ms": ms, "warmUpSeconds": warm_up, "peakMiB": peak}


if __name__ == "__main__":
    measurement = main(NAME, float(SECONDS))
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(measurement))
