"""Real C programs, built against the generated header, call compiled models."""

import re
import subprocess

import pytest
import torch
from torch._higher_order_ops import while_loop

import tensmith
from processors import ARM_COMPILER, arm_emulator

# What every program starts with. Each call prints its first output, or its failure.
PRELUDE = r"""
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static TensmithInstance* instance;
static TensmithError error;

static void start(const TensmithModel* model) {
  tensmith_instance_destroy(instance);
  if (tensmith_instance_create(model, &instance, &error) != TENSMITH_OK) exit(3);
}

static void call(TensmithTensor input) {
  TensmithTensor output = {0};
  int64_t count = 1;
  TensmithStatus status = tensmith_call(instance, 0, &input, MODEL_INPUT_COUNT, &output,
                                        MODEL_OUTPUT_COUNT, NULL, &error);
  if (status != TENSMITH_OK) {
    printf("status %d: %s\n", status, error.message);
    return;
  }
  for (int axis = 0; axis < output.rank; ++axis) count *= output.sizes[axis];
  for (int64_t i = 0; i < count; ++i) {
    double value = output.dtype == TENSMITH_F32 ? ((float*)output.data)[i]
                                                : (double)((int64_t*)output.data)[i];
    printf(i == 0 ? "%.9g" : " %.9g", value);
  }
  printf("\n");
}
"""
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def export(module, example, folder, **options):
    path = folder / "model.pt2"
    torch.export.save(torch.export.export(module.eval(), (example,), **options), path)
    return path


def build(module, example, folder, target="native", **options):
    model = tensmith.compile(export(module, example, folder, **options), target=target)
    model.save(folder / "model.so")


def c_tensor(tensor):
    element, dtype = ("float", "F32") if tensor.is_floating_point() else ("int64_t", "I64")
    values = ", ".join(map(repr, tensor.flatten().tolist()))
    sizes = ", ".join(map(str, tensor.shape))
    return (
        f"(TensmithTensor){{.data = ({element}[]){{{values}}}, .dtype = TENSMITH_{dtype}, "
        f".rank = {tensor.dim()}, .sizes = (int64_t[]){{{sizes}}}}}"
    )


def calls(*tensors):
    return "".join(f"call({c_tensor(tensor)});\n" for tensor in tensors)


def run_main(folder, body, compiler=("cc",), runner=()):
    source = f"{PRELUDE}\nint main(void) {{\nstart(tensmith_model());\n{body}\nreturn 0;\n}}\n"
    (folder / "main.c").write_text(source)
    subprocess.run(
        [*compiler, *STRICT, "main.c", "./model.so", "-o", "main"], cwd=folder, check=True
    )
    return subprocess.check_output([*runner, "./main"], cwd=folder, text=True).splitlines()


def assert_lines_match(lines, expected):
    for line, tensor in zip(lines, expected, strict=True):
        actual = torch.tensor([float(word) for word in line.split()])
        torch.testing.assert_close(actual, tensor.detach().flatten().float())


def check_against_eager(make_module, inputs, folder):
    build(make_module(), inputs[0].clone(), folder)
    eager = make_module()
    assert_lines_match(run_main(folder, calls(*inputs)), [eager(x).clone() for x in inputs])


def test_while(tmp_path):
    class DoubleUntilLarge(torch.nn.Module):
        def forward(self, x):
            return while_loop(lambda v: v.sum() < 100, lambda v: (v * 2,), (x,))[0]

    build(DoubleUntilLarge(), torch.ones(2), tmp_path)
    body = calls(torch.tensor([1.0, 2.0]), torch.tensor([100.0, 1.0]))
    assert run_main(tmp_path, body) == ["64 128", "100 1"]


def test_nonzero(tmp_path):
    class Nonzero(torch.nn.Module):
        def forward(self, x):
            return torch.nonzero(x)

    inputs = [torch.tensor([[0.0, 1, 0], [2, 0, 3]]), torch.zeros(2, 3), torch.ones(2, 3)]
    check_against_eager(Nonzero, inputs, tmp_path)


def test_write_through_a_view(tmp_path):
    class ScaleColumn(torch.nn.Module):
        def forward(self, x):
            x.t()[1].mul_(10)
            return x.sum(1)

    x = torch.tensor([[1.0, 2], [3, 4]])
    build(ScaleColumn(), x.clone(), tmp_path)
    body = f"""
        TensmithTensor x = {c_tensor(x)};
        const float* values = x.data;
        call(x);
        printf("%g %g %g %g\\n", values[0], values[1], values[2], values[3]);"""
    assert run_main(tmp_path, body) == ["21 43", "1 20 3 40"]


def test_buffer_keeps_state(tmp_path):
    class RunningTotal(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.tensor([10.0, 20.0]))

        def forward(self, x):
            self.total.add_(x)
            return self.total * 2

    x = torch.tensor([1.0, 2.0])
    build(RunningTotal(), x, tmp_path)
    body = calls(x, x) + "tensmith_state_reset(instance);" + calls(x)
    assert run_main(tmp_path, body) == ["22 44", "24 48", "22 44"]


def convolution_with_norm():
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm2d(5)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), norm, torch.nn.ReLU()).eval()


def test_replaced_parameter_is_folded_again(tmp_path):
    module = convolution_with_norm()
    x, weight = torch.randn(1, 3, 5, 5), torch.randn(5, 3, 3, 3)
    build(module, x, tmp_path)
    before = module(x)
    module[0].weight.data = weight
    body = f"""
        const char* name = "0.weight";
        const TensmithModel* derived;
        TensmithTensor weight = {c_tensor(weight)};
        if (tensmith_model_derive(tensmith_model(), &name, &weight, 1, NULL, &derived, &error)) {{
          puts(error.message);
          return 1;
        }}
        {calls(x)}
        start(derived);
        {calls(x)}"""
    assert_lines_match(run_main(tmp_path, body), [before, module(x)])


def test_bad_calls_are_statuses(tmp_path):
    module = torch.nn.Embedding(5, 2)
    good = torch.tensor([4, 0])
    build(module, good, tmp_path, dynamic_shapes=({0: torch.export.Dim("length", max=3)},))
    bad = [good.float(), good[None], good.repeat(2), torch.tensor([0, 7])]
    dtype, rank, size, index, origin, after = run_main(tmp_path, calls(*bad, good))
    assert dtype.startswith("status 1: ") and "f32" in dtype and "i64" in dtype
    assert rank.startswith("status 1: ") and "rank" in rank
    assert size.startswith("status 1: input 'input' has size 4 on axis 0")
    assert index.startswith("status 2: index 7 is out of range for size 5")
    assert origin.startswith("  in node 'embedding'")
    assert_lines_match([after], [module(good)])


def test_header_is_also_cpp_and_library_survives_strip(tmp_path):
    module, x = torch.nn.Linear(3, 2), torch.randn(1, 3)
    build(module, x, tmp_path)
    check = ["c++", "-x", "c++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "model.h"]
    subprocess.run(check, cwd=tmp_path, check=True)
    subprocess.run(["strip", "model.so"], cwd=tmp_path, check=True)
    assert_lines_match(run_main(tmp_path, calls(x)), [module(x)])
    torch.testing.assert_close(tensmith.load(tmp_path / "model.so")(x)[0], module(x))


def test_compiles_with_an_empty_path_and_leaves_nothing_behind(cli, tmp_path):
    module, x = torch.nn.Linear(3, 2), torch.randn(1, 3)
    path, library = export(module, x, tmp_path), tmp_path / "model.so"
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    cli("compile", path, "-o", library, env={"PATH": "", "TMPDIR": str(temporary)})
    assert not list(temporary.iterdir())
    assert library.stat().st_size < 100_000
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    assert set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) - {"libm.so.6"} == {"libc.so.6"}
    assert_lines_match(run_main(tmp_path, calls(x)), [module(x)])


class EachKindOfKernel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = convolution_with_norm()
        self.wide = torch.nn.Conv2d(5, 18, 1)
        self.depthwise = torch.nn.Conv2d(18, 18, 3, padding=1, groups=18)
        self.grouped = torch.nn.Conv2d(18, 22, 3, stride=2, padding=1, groups=2)
        self.table = torch.nn.Embedding(22, 22)
        self.head = torch.nn.Linear(22, 11)

    def forward(self, x):
        functional = torch.nn.functional
        x = functional.gelu(self.depthwise(self.wide(self.stem(x))))
        x = functional.max_pool2d(self.grouped(x), 2, 1).flatten(2).transpose(1, 2)
        x = functional.layer_norm(x + self.table(x.argmax(2)), [22])
        x = functional.scaled_dot_product_attention(x, x.sin(), x.tanh(), is_causal=True)
        return self.head(x).log_softmax(2).cumsum(1)


@pytest.mark.slow
def test_aarch64_under_emulation(tmp_path):
    emulator = arm_emulator()
    module = EachKindOfKernel()
    inputs = [torch.randn(batch, 3, 9, 13) for batch in (3, 1)]
    dynamic = ({0: torch.export.Dim.DYNAMIC},)
    build(module, inputs[0], tmp_path, target="aarch64", dynamic_shapes=dynamic)
    lines = run_main(tmp_path, calls(*inputs), ARM_COMPILER, emulator)
    assert_lines_match(lines, [module(x) for x in inputs])
