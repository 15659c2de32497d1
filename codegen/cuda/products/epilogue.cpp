#include "codegen/cuda/products/epilogue.h"

#include <algorithm>

#include "codegen/cuda/bodies/scalar.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kLongestRun = 8;
// A thread takes up to so many rows at once, to have their loads under way together, as long as the
// code stays below so many operations.
constexpr int64_t kMostRows = 4;
constexpr int64_t kMostOps = 160;
constexpr int64_t kPrefetchBytes = 64;  // that device memory gives at once

}  // namespace

TileEpilogue::TileEpilogue(Writer& out, const ProductForm& form, const ProductTiling& tiling,
                           Place place, Body body)
    : out_(out),
      form_(form),
      tiling_(tiling),
      place_(std::move(place)),
      body_(std::move(body)),
      run_(longest_run(body_.back(), form.right.place,
                       std::min(kPackBytes / bytes_of(body_.back().dtype), kLongestRun))),
      line_(tiling.columns / run_),
      runs_(floor_div(extent_of(form.right.place), run_)),
      own_run_(place_.tile_column * line_ + mod(place_.thread, line_)) {}

void TileEpilogue::load_ahead() {
  const Exprs results = form_.results();
  const auto is_known = [&](const Expr& symbol) {  // unlike one that is looked up
    return !symbol.extent() || std::ranges::count(results, symbol) > 0;
  };
  for (const Op& op : body_) {
    if (op.kind != Op::Kind::load || !op.guard.empty() ||
        !std::ranges::all_of(symbols_of(op.index), is_known)) {
      continue;
    }
    if (!depends_on(op.index, form_.left.place)) {
      keep_in_registers(op);
    } else if (stride_along(op.index, form_.right.place) == Expr(1)) {
      prefetch(op);
    }
  }
}

void TileEpilogue::keep_in_registers(const Op& load) {
  const int64_t registers = (std::ssize(loaded_) + 1) * run_ * bytes_of(form_.sum_type()) / 4;
  if (compute_type(load.dtype) != form_.sum_type() || registers > tiling_.spare_registers) return;
  const Expr column = out_.let("column", runs_, out_.index(min(own_run_, runs_ - 1))) * run_;
  Texts names = emit_body(out_, {load}, Points::run(form_.right.place, column, run_));
  for (std::string& name : names) {
    const std::string loaded = std::exchange(name, out_.fresh("ahead"));
    out_.line("const auto ", name, " = pinned(", loaded, ");");
  }
  loaded_.emplace_back(load, std::move(names));
}

void TileEpilogue::prefetch(const Op& load) {
  const int64_t width = std::min(kPrefetchBytes / bytes_of(load.dtype), tiling_.columns);
  const int64_t line = tiling_.columns / width;
  const auto visit = [&](const Expr& piece) {
    const Expr row = place_.tile_row * tiling_.rows + floor_div(piece, line);
    const Expr column = place_.tile_column * tiling_.columns + mod(piece, line) * width;
    const Expr index =
        substitute(load.index, {{form_.left.place, row}, {form_.right.place, column}});
    out_.only_if({extent_of(form_.left.place) - 1 - row, extent_of(form_.right.place) - 1 - column},
                 [&] { out_.line("prefetch(b", load.buffer, " + ", out_.index(index), ");"); });
  };
  out_.loop(tiling_.rows * line, "threadIdx.x", tiling_.threads(), Writer::Unroll::never, visit);
}

// The lanes that store together cover 2 or 4 packs each of lines that lie a run of rows apart.
void TileEpilogue::declare_results() {
  const int64_t pack = kPackBytes / bytes_of(form_.sum_type());
  const auto run_of = [&](const ProductOperand& operand, int64_t count) {
    return form_.on_tensor_cores || operand.along_depth ? 1 : std::min(count, pack);
  };
  const int twist = 4 * run_of(form_.right, tiling_.warp_columns / 8) > pack ? 4 : 2;
  out_.line("using Results = SharedTile<", storage_type(form_.sum_type()), ", ", tiling_.rows, ", ",
            tiling_.columns, ", true, ", twist, ", ", run_of(form_.left, tiling_.warp_rows / 4),
            ", ", run_ > pack ? "true" : "false", ">;");
}

void TileEpilogue::finish() {
  declare_results();
  out_.line("sums.store<Results>(", out_.index(place_.slice), ");");
  out_.line("__syncthreads();");
  const Expr first_row = floor_div(place_.thread, line_);
  out_.only_if({runs_ - 1 - own_run_, tiling_.rows - 1 - first_row}, [&] {
    const Expr column = out_.let("column", runs_, out_.index(own_run_)) * run_;
    const int64_t stride = tiling_.threads() / line_;
    const int64_t rows = std::max<int64_t>(tiling_.rows / stride, 1);
    const int64_t together = std::min(rows, rows_together());
    out_.loop(rows / together, Writer::Unroll::never, [&](const Expr& turn) {
      Exprs local_rows;
      for (int64_t i = 0; i < together; ++i) {
        local_rows.push_back(mod(first_row, tiling_.rows) + (turn * together + i) * stride);
      }
      finish_rows(local_rows, column);
    });
  });
}

int64_t TileEpilogue::rows_together() const {
  const int64_t most = std::clamp<int64_t>(kMostOps / (std::ssize(body_) * run_), 1, kMostRows);
  return form_.has_loads_for_each_row() ? std::bit_floor<uint64_t>(most) : 1;
}

// A row past the end computes the last one again, and stores nothing.
void TileEpilogue::finish_rows(const Exprs& local_rows, const Expr& column) {
  const Expr rows = extent_of(form_.left.place);
  const Expr top = place_.tile_row * tiling_.rows;
  const bool has_tail = mod(rows, tiling_.rows) != 0;
  if (has_tail) out_.line("if (", out_.condition({top + local_rows[0] - rows}), ") break;");
  const Expr rows_below = Expr::symbol("rows_below", {});
  Body body = body_;
  for (Op& op : body) {
    if (op.kind == Op::Kind::store) op.guard.push_back(rows_below);
  }
  Points points{.at = {}};
  points.variable_of = [&](const Op& access, size_t point) -> std::optional<std::string> {
    const auto found = std::ranges::find(loaded_, access, &std::pair<Op, Texts>::first);
    if (found == loaded_.end()) return std::nullopt;
    return found->second[point % run_];
  };
  for (const Expr& local : local_rows) {
    const bool is_doubtful = has_tail && local != local_rows[0];
    const Expr row =
        out_.let("row", rows, out_.index(is_doubtful ? min(top + local, rows - 1) : top + local));
    const std::string sums = out_.fresh("sums");
    out_.line("const auto ", sums, " = load_results<Results, ", tiling_.slices, ", ", run_, ">(",
              out_.index(is_doubtful ? row - top : local), ", ",
              out_.index(mod(place_.thread, line_) * run_), ");");
    const Substitution others = {{form_.left.place, row},
                                 {rows_below, is_doubtful ? rows - 1 - top - local : 0}};
    for (Substitution& at : Points::run(form_.right.place, column, run_, others).at) {
      points.accumulators.push_back(concat(sums, ".at[", points.at.size() % run_, "]"));
      points.at.push_back(std::move(at));
    }
  }
  emit_body(out_, body, points);
}

}  // namespace tensmith::cuda
