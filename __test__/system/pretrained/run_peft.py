"""run_peft.py BASE ADAPTERS...: runs each fixture's input through its model with those adapters, and saves the output."""

import sys
import warnings

import peft
import torch
import transformers
from family_cases import output_of
from safetensors import safe_open
from safetensors.torch import load_file, save_file

warnings.filterwarnings("error", message=".*missing adapter keys")
for base, folder in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    print(base, file=sys.stderr)
    expected = f"{base}/expected.safetensors"
    model = getattr(transformers, safe_open(expected, "pt").metadata()["auto"]).from_pretrained(base)
    model = peft.PeftModel.from_pretrained(model, folder).get_base_model().eval()
    with torch.no_grad():
        save_file({"output": output_of(model, load_file(expected)).contiguous()}, f"{folder}/output.safetensors")
