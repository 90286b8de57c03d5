"""The steps of fine-tuning.ts, with transformers and PEFT. Each imports its own, which count towards its memory."""

from collections.abc import Callable

import torch
from timing import Step
from torch import Tensor, nn


def step_of(model: nn.Module, loss_of: Callable[[], Tensor]) -> Step:
    optimizer = torch.optim.AdamW([p for p in model.train().parameters() if p.requires_grad], 5e-5, fused=True)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def distilbert() -> Step:
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    model = DistilBertForSequenceClassification(DistilBertConfig())
    mask = (torch.arange(128) < torch.arange(38, 129, 6).unsqueeze(1)).long()
    ids, labels = torch.randint(1, 30522, [16, 128]) * mask, torch.randint(2, [16])
    return step_of(model, lambda: model(ids, attention_mask=mask, labels=labels).loss)


def llama_lora() -> Step:
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = get_peft_model(
        LlamaForCausalLM(config), LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])
    )
    ids = torch.randint(49152, [4, 256])
    return step_of(model, lambda: model(input_ids=ids, labels=ids).loss)
