// A block takes 64 queries through the keys, a tile at a time, with a running softmax. The values
// of a tile arrive while its scores are computed, and the next keys while its weights are.
#include "codegen/cuda/attention/kernel.h"

#include "codegen/cuda/attention/pattern.h"
#include "codegen/cuda/bodies/body.h"
#include "codegen/cuda/bodies/scalar.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

using Unroll = Writer::Unroll;

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpThreads;
constexpr int64_t kWarpQueries = 16;  // the rows of a tensor-core tile
constexpr int64_t kQueries = kWarps * kWarpQueries;
constexpr int64_t kTileColumns = 8;
constexpr int64_t kWidthStep = 16;
// A thread holds a sum for every second feature, and float32 needs as many registers again.
constexpr int64_t kMostFeatureBytes = 512;

// Rows of one matrix in shared memory.
struct SharedTile {
  const char* name;
  const Body* element;
  Expr row, column;  // the counters of `element`
  int64_t rows = 0;

  DType dtype() const { return element->back().dtype; }
  int64_t pack() const { return kPackBytes / bytes_of(dtype()); }
  int64_t width() const { return round_up(extent_of(column), kWidthStep).constant(); }
  int64_t stride() const { return width() + pack(); }
  int64_t bytes() const { return rows * stride() * bytes_of(dtype()); }
};

class AttentionEmitter {
 public:
  // The sizes of a head must be constant.
  explicit AttentionEmitter(const AttentionPattern& pattern)
      : pattern_(pattern),
        queries_{"queries", &pattern.queries, pattern.query, pattern.depth, kQueries},
        keys_{"keys", &pattern.keys, pattern.key, pattern.depth},
        values_{"values", &pattern.values, pattern.key, pattern.feature} {
    const bool is_light = bytes_of(values_.dtype()) == 2 && values_.width() <= 128 &&
                          !provably_less_equal(extent_of(pattern.key), 32);
    keys_.rows = values_.rows = is_light ? 64 : 32;
  }

  bool fits(const Target& target) const {
    return queries_.dtype() == keys_.dtype() && compute_type(keys_.dtype()) == DType::f32 &&
           compute_type(values_.dtype()) == DType::f32 && shared_bytes() <= target.shared_bytes &&
           values_.width() * bytes_of(values_.dtype()) <= kMostFeatureBytes;
  }

  // Separate products share long keys among all multiprocessors, which is worth their launches.
  bool leaves_gpu_idle(const Target& target) const {
    constexpr int64_t kLongKeys = 2048;  // a block needs several launches' time for them
    return provably_less_equal(4 * block_count(), target.multiprocessors) &&
           provably_less_equal(kLongKeys, extent_of(pattern_.key));
  }

  void emit(Emission& emission) {
    parts_ = emission.target().allows_tf32 ? 1 : 2;
    const Expr blocks = block_count();
    // Three blocks leave a thread 168 registers, which is enough for the sums of 64 features.
    const int resident = values_.width() <= 64 && keys_.width() <= 128 ? 3 : 2;
    emission.launch({.blocks = blocks,
                     .threads = kThreads,
                     .shared_bytes = shared_bytes(),
                     .resident_blocks = resident},
                    [&](Writer& out) {
                      place_block(out, blocks);
                      emit_tiles(out);
                      emit_results(out);
                    });
  }

 private:
  int64_t shared_bytes() const { return queries_.bytes() + keys_.bytes() + values_.bytes(); }
  Expr query_blocks() const { return ceil_div(extent_of(pattern_.query), kQueries); }
  Expr block_count() const { return count_of(pattern_.batch) * query_blocks(); }

  // The last queries start first, as under a causal mask they have the most work.
  void place_block(Writer& out, const Expr& blocks) {
    Exprs place = pattern_.batch;
    place.push_back(Expr::counter("query_block", query_blocks()));
    out.bind_point(place, out.let("block", blocks, "gridDim.x - 1 - blockIdx.x"));
    first_query_ = place.back() * kQueries;
    thread_ = out.let("thread", kThreads, "threadIdx.x");
    int64_t offset = 0;
    for (const SharedTile* tile : {&queries_, &keys_, &values_}) {
      out.line("auto* ", tile->name, " = reinterpret_cast<", storage_type(tile->dtype()),
               "*>(shared + ", offset, ");");
      offset += tile->bytes();
    }
  }

  // The query of a thread's row 0 or 1, which may lie past the last.
  Expr query_of(int row) const {
    return first_query_ + floor_div(thread_, kWarpThreads) * kWarpQueries +
           floor_div(mod(thread_, kWarpThreads), 4) + row * 8;
  }

  // The thread's columns in a tile of 8 are twice this, and the next.
  Expr pair_of(const Expr& tile) const { return tile * (kTileColumns / 2) + mod(thread_, 4); }

  // The keys that some query of the block may see, as [first, end).
  std::pair<Expr, Expr> visible_keys() const {
    Expr first = 0;
    Expr end = extent_of(pattern_.key);
    for (const Expr& slack : pattern_.visible) {
      const std::optional<Expr> per_key = stride_along(slack, pattern_.key);
      const std::optional<Expr> per_query = stride_along(slack, pattern_.query);
      if (!per_key || !per_query || !per_query->is_constant()) continue;
      const Expr best = first_query_ + (per_query->constant() > 0 ? kQueries - 1 : 0);
      const Expr most = substitute(slack, {{pattern_.key, 0}, {pattern_.query, best}});
      if (*per_key == -1) end = min(end, most + 1);
      if (*per_key == 1) first = max(first, -most);
    }
    return {first, end};
  }

  // The last row of a tile that is inside its matrix, which keeps the tests of rows in 32 bits.
  static Expr last_row(Writer& out, const SharedTile& tile, const Expr& first) {
    const Expr rows = extent_of(tile.row);
    if (mod(rows, tile.rows) == 0) return tile.rows - 1;
    return out.let("last", tile.rows, out.index(min(rows - first, tile.rows) - 1));
  }

  // What lies outside the matrix is zero. The matrix has a row at `first`.
  void load(Writer& out, const SharedTile& tile, const Expr& first) const {
    const Expr last = last_row(out, tile, first);
    const Expr columns = extent_of(tile.column);
    const int64_t step = is_copyable(tile) ? tile.pack() : 1;
    const int64_t per_row = tile.width() / step;
    const Expr turns = ceil_div(tile.rows * per_row, kThreads);
    out.loop(turns, step == 1 ? Unroll::never : Unroll::fully, [&](const Expr& turn) {
      // Whole rows for each turn leave the column, and most of an address, the same in all turns.
      const Expr item = turn * kThreads + thread_;
      const bool even = kThreads % per_row == 0;
      const Expr row = even ? turn * (kThreads / per_row) + floor_div(thread_, per_row)
                            : floor_div(item, per_row);
      const Expr column = mod(even ? thread_ : item, per_row) * step;
      const Substitution at = {{tile.row, first + min(row, last)},
                               {tile.column, min(column, columns - step)}};
      const std::string place = concat(tile.name, " + ", out.index(row * tile.stride() + column));
      const std::string inside = out.condition({last - row, columns - 1 - column});
      out.only_if({tile.rows - 1 - row}, [&] {
        const Op& op = tile.element->back();
        if (step > 1) {
          return out.line("copy_async<16>(", place, ", b", op.buffer, " + ",
                          out.index(substitute(op.index, at)), ", ", inside, ");");
        }
        const std::string value = emit_body(out, *tile.element, {.at = {at}})[0];
        out.line("*(", place, ") = ", storage_type(op.dtype), "(", inside, " ? ", value,
                 " : 0.0f);");
      });
    });
  }

  static bool is_copyable(const SharedTile& tile) {
    const Op& op = tile.element->back();
    return plain_load(*tile.element) != nullptr && mod(extent_of(tile.column), tile.pack()) == 0 &&
           stride_along(op.index, tile.column) == Expr(1) &&
           mod(substitute(op.index, {{tile.column, 0}}), tile.pack()) == 0;
  }

  void emit_tiles(Writer& out) const {
    const Expr tiles = ceil_div(extent_of(pattern_.key), keys_.rows);
    const auto [first, end] = visible_keys();
    const std::string first_tile = out.index(floor_div(first, keys_.rows));
    const auto load_keys = [&](const std::string& tile) {
      load(out, keys_, out.let("tile", tiles, tile) * keys_.rows);
    };
    out.line("RunningSoftmax<f32> softmax;");
    out.line("f32 sums[", values_.width() / kTileColumns, "][4] = {};");
    out.line("const auto end_tile = ", out.index(ceil_div(end, keys_.rows)), ";");
    out.block(concat("if (", first_tile, " < end_tile)"), [&] {
      load(out, queries_, first_query_);
      load_keys(first_tile);
      out.line("commit_copies();");
    });
    out.line("#pragma unroll 1");
    const std::string head = concat("for (", index_type(max(first, end)), " tile = ", first_tile,
                                    "; tile < end_tile; ++tile)");
    out.block(head, [&] {
      const Expr first_key = out.let("tile", tiles, "tile") * keys_.rows;
      out.line("await_copies<0>();");
      out.line("__syncthreads();");
      load(out, values_, first_key);
      out.line("commit_copies();");
      out.line("f32 scores[", keys_.rows / kTileColumns, "][4] = {};");
      out.line("multiply_keys<", parts_, ", ", keys_.width(), ">(scores, queries, keys);");
      out.line("await_copies<0>();");
      out.line("__syncthreads();");
      out.block("if (tile + 1 < end_tile)", [&] {
        load_keys("tile + 1");
        out.line("commit_copies();");
      });
      transform_scores(out, pattern_.score, first_key, "softmax.minus_infinity()");
      out.line("softmax.step(scores);");
      if (pattern_.weight.size() > 1) transform_scores(out, pattern_.weight, first_key, "0.0f");
      out.line("multiply_values<", parts_, ">(sums, softmax.shrink, scores, values);");
    });
  }

  // A score past the last query or key is computed as the last one's, which keeps loads in range.
  void transform_scores(Writer& out, const Body& body, const Expr& first_key,
                        std::string_view past_keys) const {
    const bool in_pairs = mod(extent_of(pattern_.key), 2) == 0;
    const Expr last = last_row(out, keys_, first_key);
    out.loop(keys_.rows / kTileColumns, Unroll::fully, [&](const Expr& tile) {
      const Expr pair = pair_of(tile);
      Points points{.at = {}};
      for (int i = 0; i < 4; ++i) {
        const Expr key = first_key + (in_pairs ? min(pair, floor_div(last, 2)) * 2 + i % 2
                                               : min(pair * 2 + i % 2, last));
        points.at.push_back(
            {{pattern_.key, key},
             {pattern_.query, min(query_of(i / 2), extent_of(pattern_.query) - 1)}});
        points.accumulators.push_back(concat("scores[", out.index(tile), "][", i, "]"));
      }
      const Texts values = emit_body(out, body, points);
      for (int i = 0; i < 4; ++i) {
        out.line(points.accumulators[i], " = ", out.condition({last - pair * 2 - i % 2}), " ? ",
                 values[i], " : ", past_keys, ";");
      }
    });
  }

  void emit_results(Writer& out) const {
    // Without any key, the second product is an empty sum.
    std::string is_zero = out.condition({-extent_of(pattern_.key)});
    if (pattern_.zero_if_hidden) is_zero += " || total == 0";
    if (pattern_.zero_if_nan) is_zero += " || total != total";
    out.line("const f32 totals[2] = {softmax.row_total(0), softmax.row_total(1)};");
    for (int row = 0; row < 2; ++row) {
      const Expr queries = extent_of(pattern_.query);
      out.only_if({queries - 1 - query_of(row)}, [&] {
        out.bind(pattern_.query, out.index(query_of(row)));
        out.line("const f32 total = totals[", row, "], inverse = 1 / total;");
        out.line("const bool is_zero = ", is_zero, ";");
        out.loop(ceil_div(extent_of(pattern_.feature), kTileColumns), Unroll::fully,
                 [&](const Expr& tile) { emit_result_pair(out, row, tile); });
      });
    }
  }

  void emit_result_pair(Writer& out, int row, const Expr& tile) const {
    const Expr features = extent_of(pattern_.feature);
    const int step = mod(features, 2) == 0 ? 2 : 1;
    for (int first = 0; first < 2; first += step) {
      const Expr feature = pair_of(tile) * 2 + first;
      out.only_if({features - 1 - feature}, [&] {
        const Expr group =
            out.let("group", floor_div(features, step), out.index(floor_div(feature, step)));
        Points points = Points::run(pattern_.feature, group * step, step);
        for (int i = first; i < first + step; ++i) {
          points.accumulators.push_back(concat("(is_zero ? 0.0f : sums[", out.index(tile), "][",
                                               2 * row + i, "] * inverse)"));
        }
        emit_body(out, pattern_.epilogue, points);
      });
    }
  }

  const AttentionPattern& pattern_;
  SharedTile queries_, keys_, values_;
  int parts_ = 2;  // tf32 numbers that stand for a float32
  Expr first_query_;
  Expr thread_;
};

}  // namespace

bool suits_attention(const Kernel& kernel, const Target& target) {
  const std::optional<AttentionPattern> pattern = find_attention(kernel);
  if (!pattern || !extent_of(pattern->depth).is_constant() ||
      !extent_of(pattern->feature).is_constant()) {
    return false;
  }
  const AttentionEmitter emitter(*pattern);
  return emitter.fits(target) && !emitter.leaves_gpu_idle(target);
}

void emit_attention(Emission& emission) {
  const std::optional<AttentionPattern> pattern = find_attention(emission.kernel());
  if (!pattern) bug("a kernel with several stages has a product, but is no attention");
  AttentionEmitter(*pattern).emit(emission);
}

}  // namespace tensmith::cuda
