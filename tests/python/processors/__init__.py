"""Runs a library for any CPU target, as near to the real thing as this machine allows.

In order of preference: as it is; under qemu, for AArch64; with AVX-VNNI's instructions carried out
where they trap; or, for AVX-512 and AMX, from its kernels' LLVM IR, compiled again for AVX2.
"""

import io
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensmith

HERE = Path(__file__).parent
ARM_ROOT = Path("/usr/aarch64-linux-gnu")
ARM_COMPILER = [
    *["clang-22", "--target=aarch64-linux-gnu", "-fuse-ld=lld-22", "-nostdlib", "-nostdlibinc"],
    *["-isystem", ARM_ROOT / "include", ARM_ROOT / "lib/Scrt1.o", ARM_ROOT / "lib/libc.so.6"],
]
# The kernel's names, for the bases and features that differ from LLVM's.
FLAGS = {
    "x86-64-v2": "sse4_2",
    "x86-64-v3": "avx2",
    "x86-64-v4": "avx512vl",
    "avxvnni": "avx_vnni",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "amx-tile": "amx_tile",
    "aarch64": "asimd",
    "dotprod": "asimddp",
}
DTYPES = {2: np.uint8, 6: np.int8, 8: np.int32, 9: np.int64, 12: np.float32}


def has(*features):
    words = Path("/proc/cpuinfo").read_text().split()
    return all(FLAGS.get(feature, feature) in words for feature in features)


def arm_emulator(cpu="max"):
    if platform.machine() == "aarch64" or not ARM_ROOT.exists() or not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-user and libc6-dev-arm64-cross on another architecture")
    return ["qemu-aarch64", "-cpu", cpu, "-L", ARM_ROOT]


def define_intrinsic(name, result, arguments):
    """LLVM IR for one of x86's sums of neighbouring products, after Intel's manual."""
    (lanes, _), (count, part) = (text.strip("<>").split(" x ") for text in (result, arguments[-1]))
    steps, is_float = int(count) // int(lanes), "bf16" in name
    element, kind = ("float", "f") if is_float else ("i32", "")
    wide, sums, words = f"<{count} x {element}>", f"<{lanes} x {element}>", f"<{count} x i32>"
    lines = []
    for operand, extension in ("a", "zext" if part == "i8" else "sext"), ("b", "sext"):
        lines += [
            f"%{operand}1 = {extension} {arguments[-1]} %{operand} to {words}",
            f"%{operand}2 = shl {words} %{operand}1, splat (i32 {16 * is_float})",
            f"%{operand}3 = bitcast {words} %{operand}2 to {wide}",
        ]
    lines.append(f"%products = {kind}mul {wide} %a3, %b3")
    names = ["%s", "%a", "%b"][-len(arguments) :]
    total = "%s" if len(arguments) == 3 else "zeroinitializer"
    for step in reversed(range(steps)):
        picks = ", ".join(f"i32 {lane}" for lane in range(step, int(count), steps))
        lines += [
            f"%p{step} = shufflevector {wide} %products, {wide} poison, <{lanes} x i32> <{picks}>",
            f"%t{step} = {kind}add {sums} {total}, %p{step}",
        ]
        total = f"%t{step}"
    if result != sums:  # pmaddubsw
        lines += [
            f"%low = call {sums} @llvm.smax({sums} {total}, {sums} splat (i32 -32768))",
            f"%high = call {sums} @llvm.smin({sums} %low, {sums} splat (i32 32767))",
            f"%narrow = trunc {sums} %high to {result}",
        ]
        total = "%narrow"
    parameters = ", ".join(map(" ".join, zip(arguments, names, strict=True)))
    body = "\n".join([*lines, f"ret {result} {total}"])
    return f"define internal {result} @{name}({parameters}) {{\n{body}\n}}"


def without_x86_intrinsics(text):
    def define(match):
        result, name, arguments = match.groups()
        assert re.search("vpdpbusd[.]|vpdpwssd[.]|dpbf16ps|pmadd", name), name
        return define_intrinsic(name, result, arguments.split(", "))

    text = re.sub(r"(declare|call) void @llvm\.x86\.", r"\1 void @amx_", text).replace(
        " immarg", ""
    )
    text = re.sub(
        r"declare (<.*>) @llvm\.(x86[\w.]+)\((.*)\).*", define, text.replace("bfloat", "i16")
    )
    return text.replace("@llvm.x86.", "@x86.")


class Library:
    """A model that is compiled for `target`, with its dump, in `folder`."""

    def __init__(self, model, target, folder, **options):
        self.folder, self.path, self.dump = folder, folder / "model.so", folder / "dump"
        compiled = tensmith.compile(model, target=target, dump=self.dump, **options)
        compiled.save(self.path)
        self.report = compiled.report
        self.needs = [self.report["target"].split("+")[0], *self.report["features"]]

    def assembly(self):
        return [path.read_text() for path in sorted(self.dump.rglob("*.s"))]

    def start(self, data=b"", compiler=("cc",), runner=()):
        build = [*compiler, "-I.", HERE / "call_model.c", "./model.so", "-o", "main"]
        subprocess.run(build, cwd=self.folder, check=True)
        command = [*runner, "./main"]
        return subprocess.run(command, cwd=self.folder, input=data, capture_output=True, timeout=60)

    def run(self, calls, emulated=False):
        """Gives the outputs of each call, which is a list of arrays."""
        data = b"".join(encode(x) for call in calls for x in call)
        done = self.start(data, **self._means(emulated))
        assert done.returncode == 0, (done.returncode, done.stderr)
        outputs = list(decode(done.stdout))
        count = len(outputs) // len(calls)
        return [outputs[at : at + count] for at in range(0, len(outputs), count)]

    def _means(self, emulated):
        if has(*self.needs) and not emulated:
            return {}
        if self.needs[0] == "aarch64":
            return {"compiler": ARM_COMPILER, "runner": arm_emulator()}
        if not has("x86-64-v3"):
            pytest.skip("needs AVX2")
        return {"compiler": self._compiler_for_avx2()}

    def _compiler_for_avx2(self):
        symbols = subprocess.check_output(["nm", "--demangle", self.path], text=True)
        offsets = {name: at for at, name in re.findall(r"(?m)^(\w+) t ([\w:]+)", symbols)}
        replacements = {"accept_any_processor": offsets["tensmith::check_cpu_features"]}
        sources = [HERE / "redirect.c", self.folder / "replacements.c"]
        if self.needs[0] == "x86-64-v3":
            sources.append(HERE / "avx_vnni.c")
        else:
            sources.append(HERE / "amx.c")
            for name in (kernel["name"] for kernel in self.report["kernels"]):
                (dumped,) = self.dump.rglob(f"{name}.ll")
                sources.append(self.folder / dumped.name)
                sources[-1].write_text(without_x86_intrinsics(dumped.read_text()))
                replacements[name] = offsets[name]
        rows = "".join(f"{{0x{at}, (uintptr_t){name}}}, " for name, at in replacements.items())
        sources[1].write_text(
            "#include <stdint.h>\n"
            + "".join(f"void {name}(void);\n" for name in replacements)
            + f"const uintptr_t replacements[][2] = {{{rows}{{0}}}};\n"
        )
        return ["clang-22", "-march=x86-64-v3", "-fPIE", "-Wno-override-module", *sources, "-lm"]


def encode(array):
    (number,) = (number for number, dtype in DTYPES.items() if dtype == array.dtype)
    return np.int64([number, array.ndim, *array.shape, array.nbytes]).tobytes() + array.tobytes()


def decode(data):
    stream = io.BytesIO(data)
    while head := stream.read(16):
        number, rank = np.frombuffer(head, np.int64)
        *shape, size = np.frombuffer(stream.read(8 * (rank + 1)), np.int64)
        yield np.frombuffer(stream.read(size), DTYPES[number]).reshape(shape)
