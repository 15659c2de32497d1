#include "codegen/cuda/products/tiles.h"

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/products/epilogue.h"
#include "codegen/cuda/products/loader.h"

namespace tensmith::cuda {
namespace {

// A hundred blocks under way then form about a square.
constexpr int kBandRows = 8;

class TileKernel {
 public:
  TileKernel(Writer& out, const ProductForm& form, const ProductTiling& tiling)
      : out_(out), form_(form), tiling_(tiling) {}

  static Shape blocks(const ProductForm& form, const ProductTiling& tiling) {
    return {tiling.splits, extent_of(form.batch), ceil_div(extent_of(form.left.place), tiling.rows),
            ceil_div(extent_of(form.right.place), tiling.columns)};
  }

  void emit(int partial_sums) {
    find_tile();
    declare_tile("Left", form_.left, tiling_.rows);
    declare_tile("Right", form_.right, tiling_.columns);
    declare_sums();
    TileEpilogue whole = epilogue_of(form_.epilogue);
    TileEpilogue partial = epilogue_of(store_to(partial_sums));
    const bool is_always_split = tiling_.splits.bounds().low > 1;
    sum_steps([&] {
      if (!is_always_split) whole.load_ahead();
    });
    if (tiling_.splits == 1) return whole.finish();
    if (is_always_split) return partial.finish();
    out_.block("if (splits > 1)", [&] { partial.finish(); });
    out_.block("else", [&] { whole.finish(); });
  }

 private:
  // The grid has fewer than 2^31 blocks, so 32 bits serve whatever the sizes' bounds.
  void find_tile() {
    const Shape counts = blocks(form_, tiling_);
    out_.line("const u32 splits = ", out_.index(counts[0]), ", batches = ", out_.index(counts[1]),
              ", down = ", out_.index(counts[2]), ", across = ", out_.index(counts[3]), ";");
    out_.line("const u32 matrix = blockIdx.x / (down * across);");
    out_.line("const uint2 tile = tile_position<", kBandRows,
              ">(blockIdx.x % (down * across), down, across);");
    split_ = out_.let("split", counts[0], "matrix / batches");
    out_.bind(form_.batch, "matrix % batches");
    tile_row_ = out_.let("tile_row", counts[2], "tile.x");
    tile_column_ = out_.let("tile_column", counts[3], "tile.y");
    thread_ = out_.let("thread", tiling_.threads(), "threadIdx.x");
  }

  // Lines of 16-byte packs are read down a column of packs, except that a warp reads 4 lines by 2
  // packs of a transposed tf32 tile, and one line at a time for fused multiply-adds.
  void declare_tile(const char* name, const ProductOperand& operand, int64_t places) {
    int twist = 1;
    if (!operand.along_depth && !form_.on_tensor_cores) twist = 0;
    if (!operand.along_depth && form_.on_tensor_cores && form_.tile_type == DType::f32) twist = 2;
    out_.line("using ", name, " = SharedTile<", storage_type(form_.tile_type), ", ", places, ", ",
              tiling_.depth, ", ", operand.along_depth ? "true" : "false", ", ", twist, ">;");
  }

  void declare_sums() {
    const int64_t depth = tiling_.depth / tiling_.slices;
    const Exprs warp = unflatten(floor_div(thread_, kWarpThreads),
                                 Shape{tiling_.slices, tiling_.rows / tiling_.warp_rows,
                                       tiling_.columns / tiling_.warp_columns});
    slice_ = warp[0];
    out_.line(form_.on_tensor_cores ? "TensorSums" : "FusedSums", "<Left, Right, ",
              tiling_.warp_rows, ", ", tiling_.warp_columns, ", ", depth, "> sums(threadIdx.x % ",
              kWarpThreads, ", ", out_.index(warp[1] * tiling_.warp_rows), ", ",
              out_.index(warp[2] * tiling_.warp_columns), ", ", out_.index(slice_ * depth), ");");
  }

  // Each round multiplies one step, and starts to load a later one into the slot that the round
  // before has read. Copies past the last step give zeros, which keeps branches out of the round.
  void sum_steps(absl::FunctionRef<void()> while_filling) {
    const Expr steps = ceil_div(extent_of(form_.depth), tiling_.depth);
    const Expr step = Expr::counter("step", steps);
    TileLoader left(out_, form_, form_.left, tiling_,
                    {"Left", tiling_.rows, tile_row_, step, thread_});
    TileLoader right(out_, form_, form_.right, tiling_,
                     {"Right", tiling_.columns, tile_column_, step, thread_});
    const std::string type = index_type(steps);
    const int64_t ahead = tiling_.stages - 1;
    out_.line("const ", type, " steps = ", out_.index(steps), ", share = (steps + ", type,
              "(splits) - 1) / ", type, "(splits), first = share * ", out_.index(split_),
              ", count = splits == 1 ? steps : minimum(share, steps - first);");
    out_.line("constexpr u32 kSlotBytes = Left::kBytes + Right::kBytes;");
    const auto load = [&](const std::string& round, const std::string& slot,
                          const std::string& is_due) {
      out_.bind(step, "first + " + round);
      left.load(slot, is_due);
      right.load(slot + " + Left::kBytes", is_due);
    };
    out_.line("#pragma unroll 1");
    out_.block(concat("for (i32 round = 0; round < ", ahead, "; ++round)"), [&] {
      out_.block("if (round < count)", [&] { load("round", "round * kSlotBytes", "true"); });
      out_.line("commit_copies();");
    });
    while_filling();
    out_.line("u32 full = 0, vacant = ", ahead, " * kSlotBytes;");
    out_.line("#pragma unroll 1");
    out_.block(concat("for (", type, " round = 0; round < count; ++round)"), [&] {
      out_.line("await_copies<", ahead - 1, ">();");
      out_.line("__syncthreads();");
      out_.block("sums.add(full, [&]", [&] {
        const std::string later = concat("round + ", ahead);
        if (steps.bounds().high > ahead) load(later, "vacant", concat("(", later, " < count)"));
        out_.line("commit_copies();");
      });
      out_.line(");");
      out_.line("vacant = full;");
      out_.line("full = full == ", ahead, " * kSlotBytes ? 0 : full + kSlotBytes;");
    });
    if (form_.on_tensor_cores) out_.line("sums.add_waiting();");
    out_.line("await_copies<0>();");
    out_.line("__syncthreads();");
  }

  Body store_to(int buffer) const {
    Exprs index = form_.results();
    Shape shape = extents_of(index);
    index.insert(index.begin(), split_);
    shape.insert(shape.begin(), tiling_.splits);
    return storing_to(buffer, form_.sum_type(), flatten(index, shape));
  }

  TileEpilogue epilogue_of(const Body& body) const {
    return {out_, form_, tiling_, {tile_row_, tile_column_, thread_, slice_}, body};
  }

  Writer& out_;
  const ProductForm& form_;
  const ProductTiling& tiling_;
  Expr split_, tile_row_, tile_column_, thread_, slice_;
};

}  // namespace

void emit_tiles(Emission& emission, const ProductForm& form, const ProductTiling& tiling,
                int partial_sums) {
  emission.launch({.blocks = tiling.condition * product(TileKernel::blocks(form, tiling)),
                   .threads = tiling.threads(),
                   .shared_bytes = tiling.shared_bytes,
                   .resident_blocks = kResidentTiles},
                  [&](Writer& out) { TileKernel(out, form, tiling).emit(partial_sums); });
}

}  // namespace tensmith::cuda
