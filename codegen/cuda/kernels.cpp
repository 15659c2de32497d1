// Shares the points of a kernel among threads. A kernel of one stage spreads over the whole grid.
// Otherwise a block takes each outer point, with a barrier after each stage.
#include "codegen/cuda/kernels.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "codegen/cuda/prelude.h"
#include "codegen/cuda/scalar.h"

namespace tensmith::cuda {
namespace {

constexpr int kWarpThreads = 32;
constexpr int64_t kLocalAlignment = 16;
// A block may declare 48 KiB of shared memory, and the folds need a little of it.
constexpr int64_t kSharedBytes = 40 << 10;
// A fold that gives each thread of a block this many terms pays for the block's barriers.
constexpr int64_t kTermsPerThread = 8;

Expr count_of(const Exprs& counters) { return product(extents_of(counters)); }

bool reads_along(const Body& body, const Exprs& counters) {
  return !counters.empty() && std::ranges::any_of(body, [&](const Op& op) {
    return op.kind == Op::Kind::load && stride_along(op.index, counters.back()) == 1;
  });
}

// How many threads work on one point of a stage: one, a warp or a block.
int threads_per_point(const Stage& stage) {
  if (stage.kind != Stage::Kind::reduce) return 1;
  Bounds terms = count_of(stage.serial).bounds();
  if (terms.high < kWarpThreads) return 1;
  if (stage.parallel.empty()) return kBlockThreads;
  // Neighbouring threads should read neighbouring elements.
  if (reads_along(stage.term, stage.parallel) && !reads_along(stage.term, stage.serial)) return 1;
  return terms.low >= kTermsPerThread * kBlockThreads ? kBlockThreads : kWarpThreads;
}

class KernelEmitter {
 public:
  explicit KernelEmitter(const Kernel& kernel) : kernel_(kernel) {}

  KernelInterface emit(const std::string& symbol) {
    KernelInterface interface{.symbol = symbol};
    std::string head = concat("extern \"C\" __global__ void __launch_bounds__(", kBlockThreads,
                              ") ", symbol, "(", parameters(), ")");
    out_.block(head, [&] {
      bool has_locals = std::ranges::any_of(kernel_.buffers, [](const KernelBuffer& buffer) {
        return buffer.local_size.has_value();
      });
      if (kernel_.stages.size() == 1 && !has_locals) {
        interface.blocks = spread_over_grid(kernel_.stages.front());
      } else {
        interface.scratch_bytes = place_locals();
        interface.blocks = block_per_outer_point();
      }
    });
    return interface;
  }

  const std::string& text() const { return out_.text(); }

 private:
  // The threads that share a stage's points.
  struct Team {
    std::string rank;
    std::string size;
  };

  std::string parameters() {
    std::vector<bool> written(kernel_.buffers.size());
    for (const Stage& stage : kernel_.stages) {
      for_each_op(stage, [&](const Op& op) {
        if (op.kind == Op::Kind::store) written[op.buffer] = true;
      });
    }
    std::vector<std::string> list;
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      if (kernel_.buffers[i].local_size) continue;
      std::string type = storage_type(kernel_.buffers[i].dtype);
      list.push_back(written[i] ? concat(type, "* b", i)
                                : concat("const ", type, "* __restrict__ b", i));
    }
    for (const Expr& symbol : kernel_.symbols) list.push_back("i64 " + out_.declare(symbol, "s"));
    list.emplace_back("char* scratch, i64* fault");
    return absl::StrJoin(list, ", ");
  }

  // Local buffers go to shared memory while they fit. Gives the scratch bytes of the others.
  Expr place_locals() {
    int64_t shared_left = kSharedBytes;
    Expr scratch_bytes = 0;
    std::vector<std::pair<size_t, Expr>> offsets;
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const auto& [dtype, size] = kernel_.buffers[i];
      if (!size) continue;
      Expr bytes = round_up(*size * (bit_width(dtype) / 8), kLocalAlignment);
      if (bytes.bounds().high <= shared_left) {
        shared_left -= bytes.bounds().high;
        out_.line("__shared__ ", storage_type(dtype), " b", i, "[",
                  std::max<int64_t>(size->bounds().high, 1), "];");
      } else {
        offsets.emplace_back(i, scratch_bytes);
        scratch_bytes = scratch_bytes + bytes;
      }
    }
    for (const auto& [i, offset] : offsets) {
      out_.line("auto* b", i, " = reinterpret_cast<", storage_type(kernel_.buffers[i].dtype),
                "*>(scratch + blockIdx.x * ", out_.index(scratch_bytes), " + ", out_.index(offset),
                ");");
    }
    return scratch_bytes;
  }

  Expr spread_over_grid(Stage stage) {
    stage.parallel.insert(stage.parallel.begin(), kernel_.outer.begin(), kernel_.outer.end());
    emit_stage(stage, {.rank = "(i64(blockIdx.x) * blockDim.x + threadIdx.x)",
                       .size = "(i64(gridDim.x) * blockDim.x)"});
    return ceil_div(count_of(stage.parallel) * threads_per_point(stage), kBlockThreads);
  }

  Expr block_per_outer_point() {
    loop(kernel_.outer, "blockIdx.x", "gridDim.x", [&] {
      for (const Stage& stage : kernel_.stages) {
        emit_stage(stage, {.rank = "threadIdx.x", .size = "blockDim.x"});
        out_.line("__syncthreads();");
      }
    });
    return count_of(kernel_.outer);
  }

  // Visits every `step`-th point of the counters, in row-major order.
  void loop(const Exprs& counters, const std::string& first, const std::string& step,
            absl::FunctionRef<void()> visit) {
    Expr count = count_of(counters);
    Expr position = Expr::counter("position", max(count, 2));
    std::string name = out_.declare(position, "p");
    out_.block(concat("for (i64 ", name, " = ", first, "; ", name, " < ", out_.index(count), "; ",
                      name, " += ", step, ")"),
               [&] {
                 Exprs index = unflatten(position, extents_of(counters));
                 for (size_t axis = 0; axis < counters.size(); ++axis) {
                   std::string value = out_.index(index[axis]);
                   out_.line("const i64 ", out_.declare(counters[axis], "i"), " = ", value, ";");
                 }
                 visit();
               });
  }

  void emit_stage(const Stage& stage, const Team& team) {
    int width = threads_per_point(stage);
    std::string per_point = width == 1 ? "" : concat(" / ", width);
    loop(stage.parallel, team.rank + per_point, team.size + per_point, [&] {
      if (stage.kind == Stage::Kind::map) {
        out_.body(stage.epilogue);
      } else if (stage.kind == Stage::Kind::ordered) {
        emit_ordered(stage);
      } else {
        emit_reduction(stage, width);
      }
    });
  }

  // Declares `accumulator` and `combine`, and gives the fold's identity.
  std::string start_fold(const Stage& stage) {
    DType dtype = stage.term.back().dtype;
    std::string type = value_type(dtype);
    std::string identity = literal(dtype, identity_of(stage.combiner, dtype));
    out_.line("auto combine = [](", type, " a, ", type, " b) -> ", type, " { return ",
              elementwise(stage.combiner, dtype, {"a", "b"}), "; };");
    out_.line(type, " accumulator = ", identity, ";");
    return identity;
  }

  void add_term(const Stage& stage) {
    std::string term = out_.body(stage.term);
    out_.line("accumulator = combine(accumulator, ", term, ");");
  }

  void emit_ordered(const Stage& stage) {
    if (!stage.term.empty()) start_fold(stage);
    loop(stage.serial, "0", "1", [&] {
      if (!stage.term.empty()) add_term(stage);
      out_.body(stage.epilogue);
    });
  }

  void emit_reduction(const Stage& stage, int width) {
    std::string identity = start_fold(stage);
    std::string lane = width == 1 ? "0" : concat("threadIdx.x % ", width);
    loop(stage.serial, lane, concat(width), [&] { add_term(stage); });
    if (width == 1) {
      out_.body(stage.epilogue);
      return;
    }
    out_.line(width == kWarpThreads
                  ? "accumulator = warp_fold(accumulator, combine);"
                  : concat("accumulator = block_fold(accumulator, ", identity, ", combine);"));
    out_.block(concat("if (", lane, " == 0)"), [&] { out_.body(stage.epilogue); });
  }

  const Kernel& kernel_;
  Writer out_;
};

}  // namespace

bool is_supported(const Kernel& kernel) {
  return !kernel.routine &&
         std::ranges::count(kernel.stages, Stage::Kind::product, &Stage::kind) == 0;
}

Source emit_source(std::span<const Kernel> kernels, std::span<const std::string> symbols) {
  Source source{.text = std::string(kPrelude)};
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (!is_supported(kernels[i])) {
      fail("matrix products and convolutions, as in kernel '", symbols[i],
           "', are not supported on this target; choose a CPU target");
    }
    KernelEmitter emitter(kernels[i]);
    source.interfaces.push_back(emitter.emit(symbols[i]));
    source.text += "\n" + emitter.text();
  }
  return source;
}

}  // namespace tensmith::cuda
