"""From a Hugging Face causal language model to one compiled library, and to streamed text."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
