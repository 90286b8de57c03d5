"""Writes what transformers generates, for generation.test.mjs to compare with.

python generation.py FOLDER   reads requests.json and sounds.safetensors there, and writes texts.json
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file


def generate(request: dict[str, Any], sounds: dict[str, torch.Tensor]) -> list[list[int]]:
    repo = request["repo"]
    model = getattr(transformers, request["auto"]).from_pretrained(repo, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    texts = []
    for given, options in request["calls"]:
        if given in sounds:
            extractor = transformers.AutoFeatureExtractor.from_pretrained(repo)
            inputs = extractor(sounds[given].numpy(), sampling_rate=16000, return_tensors="pt")
        else:
            inputs = tokenizer(given, return_tensors="pt")
        named = {re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", key): value for key, value in options.items()}
        if "stop_strings" in named:
            named["tokenizer"] = tokenizer
        texts.append(model.generate(**inputs, **named, return_dict_in_generate=True).sequences[0].tolist())
    return texts


def main(folder: Path) -> None:
    requests = json.loads((folder / "requests.json").read_text(encoding="utf-8"))
    sounds = load_file(folder / "sounds.safetensors")
    (folder / "texts.json").write_text(json.dumps([generate(request, sounds) for request in requests]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
