#include "codegen/cuda/routines/sort_kernel.h"

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/point_launch.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kThreadItems = 9;  // `kSortItems` of device/sorts.cuh
constexpr int kMostThreads = 1024;
// A selection first sorts an item for each thread, so it gains nothing on shorter rows.
constexpr int64_t kShortestSelection = int64_t{2} * kBlockThreads;
// Reading a shorter piece takes less time than those sorts.
constexpr int64_t kShortestPiece = 4096;
constexpr int64_t kBlocksPerMultiprocessor = 4;

class SortEmitter {
 public:
  SortEmitter(Emission& emission, const Sorting& sorting)
      : emission_(emission), sorting_(sorting), rows_(sorting.rows), length_(sorting.length) {}

  void emit() {
    const Expr applies = min(sorting_.applies, min(sorting_.keep, 1));
    // The bound of a selection lets a few times as many items pass as it keeps.
    const Expr selects =
        min(min(is_less(sorting_.keep, kBlockThreads + 1), is_less(kShortestSelection, length_)),
            is_less(4 * sorting_.keep, length_));
    if (selects != 0) select_least(min(applies, selects));
    if (selects != 1) sort_all(min(applies, 1 - selects));
  }

 private:
  int64_t tile_bytes(int threads) const {
    return threads * kThreadItems * 2 * bytes_of(sorting_.key);
  }

  int add_items(const Expr& count) { return emission_.add_scratch(sorting_.key, 2 * count); }

  void begin(Writer& out) const {
    out.line("using Key = ", storage_type(sorting_.key), ";");
    out.line("using Item = SortItem<Key>;");
    out.line("const i64 rows = ", out.index(rows_), ", length = ", out.index(length_),
             ", keep = ", out.index(sorting_.keep), ";");
    define_lambda(out, "finish", "i64 row, i64 rank, Item item",
                  [&] { out.block("if (rank < keep)", [&] { sorting_.take(out); }); });
  }

  void define_read(Writer& out) const {
    define_lambda(out, "read", "i64 row, i64 at", [&] {
      const Expr row = out.let("row", rows_, "row");
      const std::string key = sorting_.key_at(out, row, out.let("position", length_, "at"));
      out.line("return Item{Key(at), Key(", key, ")};");
    });
  }

  // Blocks select from pieces of the rows, and in a second turn from what those have found.
  void select_least(const Expr& applies) {
    const int64_t blocks = emission_.target().multiprocessors * kBlocksPerMultiprocessor;
    const Expr pieces = max(min(floor_div(length_, kShortestPiece), floor_div(blocks, rows_)), 1);
    const Expr turns = min(pieces, 2);
    const int found = add_items(rows_ * pieces * sorting_.keep * (turns - 1) * applies);
    const Grid grid{.blocks = rows_ * pieces,
                    .threads = kBlockThreads,
                    .shared_bytes = tile_bytes(kBlockThreads),
                    .resident_blocks = kResidentBlocks,
                    .turns = turns * applies};
    emission_.launch(grid, [&](Writer& out) {
      begin(out);
      define_read(out);
      out.line("const u32 pieces = ", out.index(pieces), ", piece = blockIdx.x % pieces;");
      out.line("const i64 row = blockIdx.x / pieces;");
      out.line("const bool joins = pieces > 1 && turn == 1;");
      out.line("if (joins && piece > 0) return;");
      out.line("Item* found = reinterpret_cast<Item*>(b", found, ") + row * pieces * keep;");
      out.line("const Item item = select_least<Item, ", kBlockThreads, ">(");
      out.line(
          "    length * piece / pieces, joins ? pieces * keep : length * (piece + 1) / pieces,");
      out.line("    keep, [&](i64 at) { return joins ? Item(found[at]) : read(row, at); });");
      out.line("if (joins || pieces == 1) return finish(row, threadIdx.x, item);");
      out.line("if (threadIdx.x < keep) found[piece * keep + threadIdx.x] = item;");
    });
  }

  // A larger block is worth it where it saves all mergers.
  int tile_threads() const {
    for (int threads = kBlockThreads;
         threads <= kMostThreads && tile_bytes(threads) <= emission_.target().shared_bytes;
         threads *= 2) {
      if (provably_less_equal(length_, threads * kThreadItems)) return threads;
    }
    return kBlockThreads;
  }

  // What a row takes of a tile: the share of a power of two of threads.
  Expr span_within(int64_t tile) const {
    Expr span = kThreadItems;
    for (int64_t half = kThreadItems; half < tile; half *= 2) {
      span = span + half * is_less(half, length_);
    }
    return span;
  }

  // Tiles are sorted in shared memory. Each turn of a second function then merges pairs of runs.
  void sort_all(const Expr& applies) {
    const int threads = tile_threads();
    const int64_t tile = threads * kThreadItems;
    const Expr span = span_within(tile);
    const Expr passes = steps_to_reach(tile, 2, length_);
    const Expr copies = is_less(tile, length_) + is_less(2 * tile, length_);
    const int spare = add_items(rows_ * length_ * copies * applies);
    // `run` is the length of the sorted runs that the launch makes, and `copy` is where they go.
    const auto define_write = [&](Writer& out, const std::string& run, const char* copy) {
      out.line("Item* spare = reinterpret_cast<Item*>(b", spare, ");");
      define_lambda(out, "write", "i64 row, i64 rank, Item item", [&] {
        out.line("if (length <= ", run, ") return finish(row, rank, item);");
        out.line("spare[(", copy, " * rows + row) * length + rank] = item;");
      });
    };
    Grid grid{.blocks = ceil_div(rows_ * span, tile) * ceil_div(length_, tile),
              .threads = threads,
              .shared_bytes = tile_bytes(threads),
              .resident_blocks = threads == kBlockThreads ? kResidentBlocks : 1,
              .turns = applies};
    emission_.launch(grid, [&](Writer& out) {
      begin(out);
      define_read(out);
      define_write(out, concat(tile), "0");
      out.line("sort_tile<Item, ", threads, ">(rows, length, ", out.index(span), ", read, write);");
    });
    grid.turns = select(applies, passes, 0);
    emission_.launch(grid, [&](Writer& out) {
      begin(out);
      define_write(out, concat(2 * tile, "LL << turn"), "(~turn & 1)");
      out.line("merge_tile<Item, ", threads,
               ">(spare + (turn & 1) * rows * length, length, keep, turn, write);");
    });
  }

  Emission& emission_;
  const Sorting& sorting_;
  Expr rows_, length_;
};

}  // namespace

void emit_sort(Emission& emission, const Sorting& sorting) {
  SortEmitter(emission, sorting).emit();
}

}  // namespace tensmith::cuda
