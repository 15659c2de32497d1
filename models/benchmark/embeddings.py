"""How close int8 sentence embeddings come to float32 ones, on sentences of Python's manual."""

import random
import re
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from .exports import Array
from .report import table

NAME = "sentence-transformers/all-MiniLM-L6-v2"
COMPARED, CALIBRATING = 256, 64
LONGEST = 128  # tokens

Tokens = tuple[Array, Array]


def sentences() -> list[str]:
    """Those of plain prose, in an order that has nothing to do with their topics."""
    text = " ".join(" ".join(topics.values()).split())
    found = re.findall(r"(?<=\. )[A-Z][a-z]* [A-Za-z ,;()-]{30,300}\.(?= [A-Z])", text)
    return random.Random(0).sample(sorted(set(found)), COMPARED + CALIBRATING)


def embedding(hidden_states: Any) -> Array:
    """Of one sentence without padding."""
    mean = np.asarray(hidden_states)[0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))


def render() -> str:
    import torch
    import transformers

    import tensmith

    from .zoo import Field

    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    network = Field(transformers.AutoModel.from_pretrained(NAME), "last_hidden_state").eval()

    def tokens(sentence: str) -> Tokens:
        encoded = tokenizer(sentence, truncation=True, max_length=LONGEST, return_tensors="np")
        return encoded["input_ids"], encoded["attention_mask"]

    inputs = [tokens(sentence) for sentence in sentences()]
    compared, calibrating = inputs[:COMPARED], inputs[COMPARED:]
    with torch.no_grad():
        expected = [embedding(network(*map(torch.from_numpy, pair))) for pair in compared]
        length = {1: torch.export.Dim("length", max=LONGEST)}
        example = tuple(map(torch.from_numpy, compared[0]))
        program = torch.export.export(network, example, dynamic_shapes=[(length, length)])

    rows = []
    for title, calibration in [("dynamic", None), ("static", calibrating)]:
        model = tensmith.compile(program, quantize="int8", calibrate=calibration)
        got = [embedding(model(*pair)[0]) for pair in compared]
        cosines = np.sum(np.multiply(got, expected), axis=1)
        rows.append([title, f"{cosines.mean():.4f}", f"{cosines.min():.4f}"])
    return (
        f"Cosine of the int8 embeddings of {NAME} to eager PyTorch's in float32, on {COMPARED} "
        f"sentences. Static scales come from {CALIBRATING} others:\n\n"
        + table(["activations", "mean", "least"], rows)
    )
