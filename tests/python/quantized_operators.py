"""The quantization operators of PyTorch and of torchao, which exist only once they are imported.

The tests do not require torchao, since transformers would import it in every process. Where it is
installed they use it, and elsewhere these definitions.
"""

import importlib
import importlib.util

import torch

LEVELS = "Scalar? quant_min=None, Scalar? quant_max=None"
CODES = "Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point"


def in_blocks(x, block):
    """The odd axes run through a block."""
    return x.reshape([n for size, b in zip(x.shape, block, strict=True) for n in (size // b, b)])


def per_block(factor, blocks):
    return factor.reshape([1 if axis % 2 else n for axis, n in enumerate(blocks.shape)])


def levels(dtype, low, high):
    info = torch.iinfo(dtype)
    return info.min if low is None else low, info.max if high is None else high


def quantize(x, block, scale, zero, dtype, low=None, high=None):
    blocks = in_blocks(x, block)
    steps = (blocks * per_block(scale, blocks).reciprocal()).round() + per_block(zero, blocks)
    return steps.clamp(*levels(dtype, low, high)).to(dtype).reshape(x.shape)


def dequantize(codes, block, scale, zero, dtype, low=None, high=None, output_dtype=torch.float32):
    blocks = in_blocks(codes, block).float()
    offsets = blocks if zero is None else blocks - per_block(zero, blocks)
    return (offsets * per_block(scale, blocks)).to(output_dtype).reshape(codes.shape)


def choose(
    x, mapping, block, dtype, low=None, high=None, eps=None, scales=None, zeros=None, keep=0
):
    low, high = levels(dtype, low, high)
    blocks, inner = in_blocks(x, block), list(range(1, 2 * x.ndim, 2))
    least, most = blocks.amin(inner).clamp(max=0), blocks.amax(inner).clamp(min=0)
    scale = {
        "ASYMMETRIC": (most - least) / (high - low),
        "SYMMETRIC": torch.maximum(most, -least) / ((high - low) / 2),
        "SYMMETRIC_NO_CLIPPING_ERR": torch.maximum(least / low, most / high),
    }[mapping].clamp(min=eps or torch.finfo(x.dtype).tiny)
    if mapping == "ASYMMETRIC":
        zero = (low - (least / scale).round()).clamp(low, high).to(zeros or torch.int32)
    else:
        zero = torch.full_like(scale, int((low + high + 1) / 2), dtype=zeros)
    whole = [] if keep else [axis for axis, b in enumerate(block) if b != 1 and b == x.shape[axis]]
    return scale.to(scales or x.dtype).squeeze(whole), zero.squeeze(whole)


SCHEMAS = {
    f"quantize_affine({CODES}, ScalarType output_dtype, {LEVELS}) -> Tensor": quantize,
    f"dequantize_affine({CODES}, ScalarType input_dtype, {LEVELS}, "
    "ScalarType output_dtype=float) -> Tensor": dequantize,
    "choose_qparams_affine(Tensor? input, str mapping_type, SymInt[] block_size, "
    f"ScalarType target_dtype, {LEVELS}, float? eps=None, ScalarType? scale_dtype=None, "
    "ScalarType? zero_point_dtype=None, bool keepdim=False) -> (Tensor, Tensor)": choose,
}

importlib.import_module("torch.ao.quantization.fx._decomposed")  # torch.ops.quantized_decomposed
if importlib.util.find_spec("torchao"):
    importlib.import_module("torchao.quantization")
else:
    library = torch.library.Library("torchao", "FRAGMENT")
    for schema, function in SCHEMAS.items():
        library.impl(library.define(schema), function, "CompositeImplicitAutograd")

affine = torch.ops.torchao
decomposed = torch.ops.quantized_decomposed

# PyTorch cannot trace its learnable fake quantization without these.
for name in "tensor", "channel":
    learnable = f"aten::_fake_quantize_learnable_per_{name}_affine"
    torch.library.register_fake(learnable, lambda x, *_: torch.empty_like(x))
    torch.library.register_fake(
        f"{learnable}_backward", lambda _, *primals: tuple(map(torch.empty_like, primals[:3]))
    )
