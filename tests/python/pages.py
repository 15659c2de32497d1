"""Models for the page of `inspect --html`, and a reader of the data in it."""

import base64
import json
import math
import re
import struct
import zlib

import numpy as np
import onnx

from onnx_models import build, normal

MARKUP = [
    "</script><script>console.log('ran')</script>",
    "<img src=x onerror=\"console.log('ran')\">",
    "<!--<script> \\N\\l \"' &amp; {{script}} ${x}",
    "__proto__",
    "long" * 20_000,
    "not-utf8-??",
]


def layers():
    """Two products that share a kernel, and a third that a softmax follows."""
    body = """[first] a = MatMul(x, u) [bend] b = Relu(a) [second] c = MatMul(b, v)
              [again] d = Relu(c) [head] e = MatMul(d, w) [soft] y = Softmax(e)"""
    weights = {"u": normal(64, 64), "v": normal(64, 64).T, "w": normal(64, 10)}
    return build("float[batch, 64] x", body, **weights)


def control_flow():
    """A loop, a branch, and a size that depends on data."""
    body = """
        [repeat] a = Loop(turns, , x) <body = turn (int64 i, bool go, float[n, 8] v)
            => (bool on, float[n, 8] next) {
          on = Identity(go) [inner] p = MatMul(v, w) [after] next = MatMul(p, w) }>
        [choose] b = If(flag) <then_branch = yes () => (float[n, 8] r) { [taken] r = Exp(a) },
            else_branch = no () => (float[n, 8] s) { [other] s = MatMul(a, w) }>
        [find] places = NonZero(b) [cast] c = Cast<to = 1>(places) [last] y = Softmax(c)"""
    return build("float[n, 8] x, int64 turns, bool flag", body, outputs=["y"], w=normal(8, 8))


def with_markup():
    """As bytes. Each name is that of a node and of its weight; others name a size and tensors."""
    body = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(len(MARKUP)))
    weights = {f"w{i}": normal(4, 4) + i for i in range(len(MARKUP))}
    model = build("float[n, 4] v0", body, **weights)
    graph = model.graph
    for node, weight, name in zip(graph.node, graph.initializer, MARKUP, strict=True):
        node.name = name
        node.input[1] = weight.name = name + "w"
    graph.input[0].name = graph.node[0].input[0] = MARKUP[0]
    graph.output[0].name = graph.node[-1].output[0] = MARKUP[1]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = MARKUP[1]
    return model.SerializeToString().replace(b"utf8-??", b"utf8-\xff\xc3")


def deep(blocks):
    """Four nodes for each block, which has a residual connection and reads one shared value."""
    lines = [
        f"[product{i}] p{i} = MatMul(x{i}, w) [masked{i}] m{i} = Mul(p{i}, mask) "
        f"[bent{i}] b{i} = Relu(m{i}) [sum{i}] x{i + 1} = Add(b{i}, x{i})"
        for i in range(blocks)
    ]
    return build("float[4, 8] x0, float[4, 8] mask", " ".join(lines), w=np.zeros((8, 8), "f"))


def compile_to(cli, model, library, *flags):
    source = library.with_suffix(".onnx")
    is_parsed = isinstance(model, onnx.ModelProto)
    source.write_bytes(model.SerializeToString() if is_parsed else model)
    cli("compile", source, "-o", library, *flags)
    return library


def blocks_of(page):
    """By their names; those that hold JSON are parsed."""
    found = re.findall(r'<script type="text/plain" id="([\w-]+)">([\w+/=]*)</script>', page)
    texts = {name: zlib.decompress(base64.b64decode(data)).decode() for name, data in found}
    parsed = {"about", "report", "explanation"}
    return {name: json.loads(text) if name in parsed else text for name, text in texts.items()}


def evaluate(explanation, **symbols):
    """The values of its sizes."""
    operators = {"+": sum, "*": math.prod, "min": min, "max": max}
    operators |= {"//": lambda pair: pair[0] // pair[1], "%": lambda pair: pair[0] % pair[1]}
    values = []
    for size in explanation["sizes"]:
        if isinstance(size, int):
            values.append(size)
        elif size[0] == "symbol":
            values.append(symbols.get(explanation["texts"][size[1]], 5))
        else:
            values.append(operators[size[0]]([values[at] for at in size[1:]]))
    return values


def with_section(library, change):
    """The library's bytes, with `change` applied to the contents of its explanation's section."""
    image = bytearray(library.read_bytes())
    place = len(image) - 64 + 24  # its header is the last
    offset, size = struct.unpack_from("<QQ", image, place)
    contents = change(bytes(image[offset : offset + size]))
    struct.pack_into("<QQ", image, place, len(image), len(contents))
    return bytes(image) + contents
