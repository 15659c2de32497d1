#include "codegen/cuda/product_tiles.h"

#include <algorithm>

#include "codegen/cuda/body.h"
#include "codegen/cuda/product_loader.h"
#include "codegen/cuda/scalar.h"

namespace tensmith::cuda {
namespace {

// A hundred blocks under way then form about a square.
constexpr int kBandRows = 8;
// A thread takes up to so many rows through the epilogue at once, to have their loads under way
// together, as long as the code stays below so many operations.
constexpr int64_t kMostEpilogueRows = 4;
constexpr int64_t kMostEpilogueOps = 160;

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
    sum_steps();
    if (tiling_.splits == 1) return finish(form_.epilogue);
    if (tiling_.splits.is_constant()) return finish(store_to(partial_sums));
    out_.block("if (splits > 1)", [&] { finish(store_to(partial_sums)); });
    out_.block("else", [&] { finish(form_.epilogue); });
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
  void sum_steps() {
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
    return {{.kind = Op::Kind::accumulator, .dtype = form_.sum_type()},
            {.kind = Op::Kind::store,
             .dtype = form_.sum_type(),
             .operands = {0},
             .buffer = buffer,
             .index = flatten(index, shape)}};
  }

  // The lanes that store together cover 2 or 4 packs each of lines that lie a run of rows apart.
  void declare_results(int64_t run) {
    const int64_t pack = kPackBytes / bytes_of(form_.sum_type());
    const auto run_of = [&](const ProductOperand& operand, int64_t count) {
      return form_.on_tensor_cores || operand.along_depth ? 1 : std::min(count, pack);
    };
    out_.line("using Results = SharedTile<", storage_type(form_.sum_type()), ", ", tiling_.rows,
              ", ", tiling_.columns, ", true, ",
              4 * run_of(form_.right, tiling_.warp_columns / 8) > pack ? 4 : 2, ", ",
              run_of(form_.left, tiling_.warp_rows / 4), ", ", run > pack ? "true" : "false", ">;");
  }

  // The sums pass through shared memory, so that a warp stores whole lines, in a rolled loop.
  void finish(const Body& epilogue) {
    const Op& store = epilogue.back();
    const int64_t most = std::min(kPackBytes / bytes_of(store.dtype), kPackBytes / 2);
    const int64_t run = longest_run(store, form_.right.place, most);
    declare_results(run);
    out_.line("sums.store<Results>(", out_.index(slice_), ");");
    out_.line("__syncthreads();");

    const int64_t line = tiling_.columns / run;
    const Expr runs = floor_div(extent_of(form_.right.place), run);
    const Expr own = tile_column_ * line + mod(thread_, line);
    const Expr first_row = floor_div(thread_, line);
    out_.line("if (!(", out_.condition({runs - 1 - own, tiling_.rows - 1 - first_row}),
              ")) return;");
    const Expr column = out_.let("column", runs, out_.index(own)) * run;

    const int64_t stride = tiling_.threads() / line;
    const int64_t rows = std::max<int64_t>(tiling_.rows / stride, 1);
    const int64_t together = std::min(rows, rows_together(epilogue, run));
    out_.loop(rows / together, Writer::Unroll::never, [&](const Expr& turn) {
      Exprs local_rows;
      for (int64_t i = 0; i < together; ++i) {
        local_rows.push_back(mod(first_row, tiling_.rows) + (turn * together + i) * stride);
      }
      finish_rows(epilogue, local_rows, column, run);
    });
  }

  int64_t rows_together(const Body& epilogue, int64_t run) const {
    const bool waits = std::ranges::any_of(epilogue, [&](const Op& op) {
      return op.kind == Op::Kind::load && depends_on(op.index, form_.left.place);
    });
    const int64_t most = kMostEpilogueOps / (std::ssize(epilogue) * run);
    return waits ? std::bit_floor<uint64_t>(std::clamp<int64_t>(most, 1, kMostEpilogueRows)) : 1;
  }

  // A row past the end computes the last one again, and stores nothing.
  void finish_rows(Body epilogue, const Exprs& local_rows, const Expr& column, int64_t run) {
    const Expr rows = extent_of(form_.left.place);
    const Expr top = tile_row_ * tiling_.rows;
    const bool has_tail = mod(rows, tiling_.rows) != 0;
    const Expr rows_below = Expr::symbol("rows_below", {});
    if (has_tail)
      out_.line("if (!(", out_.condition({rows - 1 - top - local_rows[0]}), ")) return;");
    for (Op& op : epilogue) {
      if (op.kind == Op::Kind::store) op.guard.push_back(rows_below);
    }
    Points points{.at = {}};
    for (const Expr& local : local_rows) {
      const bool is_doubtful = has_tail && local != local_rows[0];
      const Expr row =
          out_.let("row", rows, out_.index(is_doubtful ? min(top + local, rows - 1) : top + local));
      const std::string sums = out_.fresh("sums");
      out_.line("const auto ", sums, " = load_results<Results, ", tiling_.slices, ", ", run, ">(",
                out_.index(is_doubtful ? row - top : local), ", ",
                out_.index(mod(thread_, tiling_.columns / run) * run), ");");
      const Substitution others = {{form_.left.place, row},
                                   {rows_below, is_doubtful ? rows - 1 - top - local : 0}};
      for (Substitution& at : Points::run(form_.right.place, column, run, others).at) {
        points.accumulators.push_back(concat(sums, ".at[", points.at.size() % run, "]"));
        points.at.push_back(std::move(at));
      }
    }
    emit_body(out_, epilogue, points);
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
