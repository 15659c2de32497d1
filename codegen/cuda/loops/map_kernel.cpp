#include "codegen/cuda/loops/map_kernel.h"

#include "codegen/cuda/bodies/occupancy.h"
#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/bodies/thread_points.h"
#include "codegen/cuda/form.h"
#include "codegen/cuda/loops/transpose_kernel.h"

namespace tensmith::cuda {
namespace {

// Threads follow the largest store.
Stage in_order_of_stores(Stage stage) {
  const Accesses accesses = accesses_of(stage.epilogue, stage.parallel);
  const auto is_store = [](const Access& access) { return access.op.kind == Op::Kind::store; };
  stage.parallel = ordered_by(*std::ranges::find_if(accesses, is_store), stage.parallel);
  return stage;
}

int64_t lanes_of(const Stage& stage, const Target& target) {
  constexpr int64_t kBriefCost = 64;  // of a thread; far less than the time of a launch
  const Accesses accesses = accesses_of(stage.epilogue, stage.parallel);
  const int64_t lanes = pack_lanes(accesses, stage.parallel).value_or(1);
  // With multiprocessors to spare, more threads finish long arithmetic sooner.
  const bool is_tiny =
      provably_less_equal(count_of(stage.parallel), target.multiprocessors * kBlockThreads);
  return is_tiny ? affordable(lanes, cost_of(stage.epilogue), kBriefCost)
                 : affordable_lanes(lanes, stage.epilogue);
}

// A thread takes several packs if they are small and there are more than the GPU holds at once.
int64_t unroll_of(const Stage& stage, int64_t lanes, const Target& target) {
  constexpr double kBytesInFlight = 2 * kPackBytes;
  constexpr int64_t kMostPacks = 4;
  const double count = typical(count_of(stage.parallel));
  double loaded = 0;
  for (const Access& access : accesses_of(stage.epilogue, stage.parallel)) {
    if (access.op.kind == Op::Kind::load) loaded += access.bytes;
  }
  int64_t unroll = 1;
  while (unroll < kMostPacks && unroll * lanes * loaded < kBytesInFlight * count &&
         count >= 4.0 * unroll * lanes * busy_threads(target)) {
    unroll *= 2;
  }
  // Where packs span rows of a symbolic length, each point takes a division.
  constexpr int64_t kDivisionCost = 60;
  const bool divides =
      stage.parallel.size() > 1 && !mod(extent_of(stage.parallel.back()), lanes).is_constant();
  return affordable(unroll, lanes * (cost_of(stage.epilogue) + (divides ? kDivisionCost : 0)));
}

void emit_packs(const Form& form, const Stage& stage) {
  const int64_t lanes = lanes_of(stage, form.target());
  const int64_t unroll = unroll_of(stage, lanes, form.target());
  const Expr count = count_of(stage.parallel);
  const int threads = block_threads(ceil_div(count, lanes * unroll), form.target());
  const Expr blocks = ceil_div(count, threads * lanes * unroll);
  form.launch({.blocks = blocks, .threads = threads}, [&](Writer& out) {
    const Expr block = out.let("block", blocks, "blockIdx.x");
    const Expr first = block * (threads * unroll) + out.let("thread", threads, "threadIdx.x");
    const auto run = [&](const Points& points) { emit_merged(out, stage.epilogue, points); };
    if (mod(count, lanes) != 0) {
      out.only_if({lanes - 1 - first}, [&] {
        walk_tail(out,
                  {.counters = stage.parallel, .member = first, .members = lanes, .lanes = lanes},
                  run);
      });
    }
    // Only the later packs need masks then.
    const Expr packs = floor_div(count, lanes);
    if (packs != blocks * threads * unroll) {
      out.line("if (", out.index(first), " >= ", out.index(packs), ") return;");
    }
    Exprs numbers = {out.let("pack", packs, out.index(first))};
    while (std::ssize(numbers) < unroll) numbers.push_back(numbers.back() + threads);
    run(packs_at(stage.parallel, numbers, lanes, packs == blocks * threads * unroll));
  });
}

void emit_in_order(const Form& form, const Stage& stage) {
  if (is_transposing(stage)) return emit_transpose(form, stage);
  if (stage.parallel.size() > 1) {
    const int64_t lanes = kPackBytes / bytes_of(stage.epilogue.back().dtype);
    if (const auto forms = align(form, extent_of(stage.parallel.back()), lanes)) {
      const Stage aligned = with_sizes(stage, forms->sizes);
      if (lanes_of(aligned, form.target()) > 1) {
        emit_packs(forms->aligned, aligned);
        return emit_packs(forms->others, stage);
      }
    }
  }
  emit_packs(form, stage);
}

}  // namespace

void emit_map(Emission& emission, const Stage& stage) {
  emit_in_order(Form(emission), in_order_of_stores(stage));
}

}  // namespace tensmith::cuda
