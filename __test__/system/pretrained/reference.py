"""PyTorch's side of the parity checks.

python reference.py record FILE         writes PyTorch's results on the published models to a safetensors file
python reference.py reload FILE PATH... writes the results that Python gets from folders that Weft saved
"""

import json
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

Tensors = dict[str, torch.Tensor]

ROOT = Path(__file__).parents[3]
PLAN = json.loads((Path(__file__).parent / "plan.json").read_text(encoding="utf-8"))
TEXT = (ROOT / PLAN["text"]).read_text(encoding="utf-8")


def load_language_model(source: str) -> PreTrainedModel:
    model, report = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
    if report["missing_keys"] or report["mismatched_keys"]:
        raise ValueError(f"{source} does not hold all of the model's weights: {report}")
    return model


@torch.no_grad()
def run_language_model(source: str, prompt: str) -> Tensors:
    model, tokenizer = load_language_model(source), AutoTokenizer.from_pretrained(source)
    inputs = tokenizer(prompt, return_tensors="pt")
    greedy = model.generate(**inputs, max_new_tokens=PLAN["newTokens"], do_sample=False)[0]
    return {
        "ids": inputs["input_ids"][0],
        "logits": model(**inputs).logits[0],
        "greedy": greedy,
        "text": torch.tensor(list(tokenizer.decode(greedy).encode()), dtype=torch.uint8),
        "textIds": tokenizer(TEXT, return_tensors="pt", verbose=False)["input_ids"][0],
    }


@torch.no_grad()
def run_resnet(source: str) -> Tensors:
    model = timm.create_model(source, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    picture = prepare(Image.open(ROOT / PLAN["image"]).convert("RGB"))
    images = torch.stack([picture, torch.randn(picture.shape, generator=torch.Generator().manual_seed(0))])
    return {"images": images, "logits": model(images)}


def fine_tune(source: str, ids: torch.Tensor) -> Tensors:
    """Dropout is off, since the two libraries draw different random numbers."""
    settings = PLAN["fineTuning"]
    shape = (settings["steps"], settings["batch"], settings["length"])
    batches = ids[: shape[0] * shape[1] * shape[2]].reshape(shape).clone()
    model = load_language_model(source).eval()
    optimizer = torch.optim.AdamW(model.parameters(), lr=settings["lr"])
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {"batches": batches, "losses": torch.tensor(losses)}


def record() -> dict[str, Tensors]:
    results = {name: run_language_model(repo, PLAN["prompts"][name]) for name, repo in PLAN["languageModels"].items()}
    results["resnet"] = run_resnet(f"hf-hub:{PLAN['resnet']}")
    results["tuning"] = fine_tune(PLAN["languageModels"]["gpt2"], results["gpt2"]["textIds"])
    return results


def reload(folder: Path) -> Tensors:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if "architecture" in config:
        return run_resnet(f"local-dir:{folder}")
    if (folder / "tokenizer.json").exists():
        return run_language_model(str(folder), PLAN["prompts"][config["model_type"]])
    ids = torch.arange(min(config["vocab_size"], 24))
    return {"ids": ids, "logits": load_language_model(str(folder))(ids[None]).logits[0]}


def main(command: str, output: str, *folders: str) -> None:
    results = record() if command == "record" else {Path(folder).name: reload(Path(folder)) for folder in folders}
    save_file({f"{name}/{key}": value for name, group in results.items() for key, value in group.items()}, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
