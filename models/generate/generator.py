"""Draws tokens from a compiled language model. This needs only NumPy."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

import tensmith

Logits = NDArray[np.float32]


class ContextFull(Exception):
    pass


def most_likely(logits: Logits) -> int:
    return int(logits.argmax())


def sampler(temperature: float, seed: int | None) -> Callable[[Logits], int]:
    """The largest logit after Gumbel noise is a sample of their softmax."""
    random = np.random.default_rng(seed)
    return lambda logits: int((logits + temperature * random.gumbel(size=len(logits))).argmax())


class Generator:
    def __init__(self, library: tensmith.Model):
        self.library = library
        self.capacity = int(library.state[0].shape[2])
        self.cached: list[int] = []  # the tokens whose keys and values the library holds

    def step(self, tokens: Sequence[int], start: int) -> Logits:
        """Caches the tokens after the first `start` ones, and gives the logits of the next."""
        if start + len(tokens) > self.capacity:
            raise ContextFull(f"the context is full: it holds {self.capacity} tokens")
        entry = self.library.entries["decode" if len(tokens) == 1 else "prefill"]
        (logits,) = entry(np.array(tokens, np.int64), start)
        self.cached[start:] = tokens
        return np.asarray(logits)

    def generate(
        self,
        prompt: Sequence[int],
        stop: Collection[int] = (),
        choose: Callable[[Logits], int] = most_likely,
    ) -> Iterator[int]:
        """Continues the prompt until a stop token. What it shares with the cache is not redone."""
        if not prompt:
            raise ValueError("the prompt has no tokens")
        shared, most = 0, min(len(self.cached), len(prompt) - 1)
        while shared < most and self.cached[shared] == prompt[shared]:
            shared += 1
        logits = self.step(prompt[shared:], shared)
        while (token := choose(logits)) not in stop:
            yield token
            logits = self.step([token], len(self.cached))
