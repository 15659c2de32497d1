"""Reads what a compilation has dumped."""

import re
from collections import Counter


def products_in(dump):
    """How many matrix products and convolutions sum in each type, once codes are in use."""
    (stage,) = dump.glob("*use_codes.ir")
    pattern = r"= (?:matmul|convolution) .*accumulator = (\w+)"
    return Counter(re.findall(pattern, stage.read_text()))
