"""How a step is timed, as in timing.ts."""

import math
import os
import time
from collections.abc import Callable

from torch import Tensor

Step = Callable[[], Tensor]
ON_GPU = os.environ.get("WEFT_DEVICE", "cpu") != "cpu"


def mean_time(step: Step, count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        result = step()
    result[(0,) * result.dim()].item()
    return (time.perf_counter() - began) * 1000 / count


def median_time(step: Step, round_ms: float, seconds: float, agreed: Callable[[float], float] = float) -> float:
    count = math.ceil(agreed(round_ms / mean_time(step, 1)))
    rounds, end = [], time.perf_counter() + seconds
    while len(rounds) < 3 or agreed(end - time.perf_counter()) > 0:
        rounds.append(mean_time(step, count))
    return sorted(rounds)[len(rounds) // 2]
