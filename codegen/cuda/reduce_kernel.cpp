#include "codegen/cuda/reduce_kernel.h"

#include "codegen/cuda/body.h"
#include "codegen/cuda/scalar.h"

namespace tensmith::cuda {

void emit_reduction(Emission& emission, const Stage& stage) {
  const Expr count = count_of(stage.parallel);
  emission.launch({.blocks = ceil_div(count, 256)}, [&](Writer& out) {
    out.line("const i64 thread = blockIdx.x * 256LL + threadIdx.x;");
    out.line("if (thread >= ", out.index(count), ") return;");
    out.bind_point(stage.parallel, out.let("point", count, "thread"));
    const DType dtype = stage.term.empty() ? DType::f32 : stage.term.back().dtype;
    out.line(value_type(dtype), " total = ", literal(dtype, identity_of(stage.combiner, dtype)),
             ";");
    const bool ordered = stage.kind == Stage::Kind::ordered;
    out.loop(count_of(stage.serial), Writer::Unroll::never, [&](const Expr& step) {
      out.bind_point(stage.serial, step);
      if (!stage.term.empty()) {
        std::string term = emit_body(out, stage.term)[0];
        if (!stage.factor.empty())
          term = concat("(", term, " * ", emit_body(out, stage.factor)[0], ")");
        out.line("total = ", elementwise(stage.combiner, dtype, {"total", term}), ";");
      }
      if (ordered) emit_body(out, stage.epilogue, {.accumulators = {"total"}});
    });
    if (!ordered) emit_body(out, stage.epilogue, {.accumulators = {"total"}});
  });
}

}  // namespace tensmith::cuda
