"""The Python side of encoders.test.mjs. It runs each job of the JSON file that it is given, and saves the outputs."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer

sys.path.append(str(Path(__file__).parents[3] / "scripts" / "fixtures"))
from family_cases import output_of


def run(job: dict[str, Any]) -> torch.Tensor:
    if "texts" in job:
        return SentenceTransformer(job["source"]).encode(job["texts"], convert_to_tensor=True)
    model, report = getattr(transformers, job["auto"]).from_pretrained(job["source"], output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError(f"{job['source']} lacks {report['missing_keys']}")
    return output_of(model.eval(), load_file(job["given"]))


if __name__ == "__main__":
    with torch.no_grad():
        jobs = json.loads(Path(sys.argv[1]).read_text())
        save_file({name: run(job).contiguous() for name, job in jobs.items()}, sys.argv[2])
