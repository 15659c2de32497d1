"""Pretrained transformers under torch.compile, against eager PyTorch."""

import copy

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from backend_checks import compiled

pytestmark = [pytest.mark.usefixtures("fresh_dynamo"), pytest.mark.slow]

SENTENCES = [
    "The compiler turned the model into a small library.",
    "Nothing in this soup tastes of anything at all, and it came cold.",
    "What a fine morning!",
    "The train was late again, so we missed the first half of the concert.",
    "She finished the long climb with time to spare.",
    "It broke.",
]


def test_generation_gives_eagers_tokens_without_compiling_for_each_length(compilations):
    name = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left", pad_token="<|endoftext|>")
    fast = copy.deepcopy(model)
    fast.forward = compiled(fast.forward)
    options = {"max_new_tokens": 24, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    for texts in (SENTENCES[:1], SENTENCES[1:2], SENTENCES[2:5]):
        prompt = tokenizer(texts, return_tensors="pt", padding=True)
        assert torch.equal(fast.generate(**prompt, **options), model.generate(**prompt, **options))
    assert len(compilations) <= 6


def test_fine_tuning_follows_eagers_losses():
    name = "distilbert/distilbert-base-uncased"
    torch.manual_seed(0)
    plain = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    model = AutoModelForSequenceClassification.from_pretrained(name, **plain).train()
    tokenizer = AutoTokenizer.from_pretrained(name)
    curves = []
    for network in (compiled(copy.deepcopy(model)), model):
        optimizer = torch.optim.AdamW(network.parameters(), lr=2e-5, fused=True)
        losses = []
        for step in range(20):
            chosen = [(step + offset) % len(SENTENCES) for offset in range(3)]
            batch = tokenizer([SENTENCES[i] for i in chosen], return_tensors="pt", padding=True)
            optimizer.zero_grad()
            loss = network(**batch, labels=torch.tensor(chosen) % 2).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        curves.append(torch.tensor(losses))
    print("largest difference:", (curves[0] - curves[1]).abs().max().item(), curves[1][[0, -1]])
    assert curves[1][-1] < curves[1][0] / 1.5
    torch.testing.assert_close(*curves, rtol=1e-3, atol=0)
