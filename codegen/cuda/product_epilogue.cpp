#include "codegen/cuda/product_epilogue.h"

#include <algorithm>

#include "codegen/cuda/scalar.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kLongestRun = 8;
// A thread takes up to so many rows at once, to have their loads under way together, as long as the
// code stays below so many operations.
constexpr int64_t kMostRows = 4;
constexpr int64_t kMostOps = 160;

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
  const auto is_known = [&](const Expr& symbol) {
    return !symbol.extent() || symbol == form_.batch || symbol == form_.right.place;
  };
  const Expr column = out_.let("column", runs_, out_.index(min(own_run_, runs_ - 1))) * run_;
  const Points points = Points::run(form_.right.place, column, run_);
  const int64_t registers = run_ * bytes_of(form_.sum_type()) / 4;
  for (const Op& op : body_) {
    if (op.kind != Op::Kind::load || compute_type(op.dtype) != form_.sum_type() ||
        !op.guard.empty() || !std::ranges::all_of(symbols_of(op.index), is_known) ||
        (std::ssize(loaded_) + 1) * registers > tiling_.spare_registers) {
      continue;
    }
    Texts names = emit_body(out_, {op}, points);
    for (std::string& name : names) {
      const std::string loaded = std::exchange(name, out_.fresh("ahead"));
      out_.line("const auto ", name, " = pinned(", loaded, ");");
    }
    loaded_.emplace_back(op, std::move(names));
  }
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
  const bool waits = std::ranges::any_of(body_, [&](const Op& op) {
    return op.kind == Op::Kind::load && depends_on(op.index, form_.left.place);
  });
  const int64_t most = std::clamp<int64_t>(kMostOps / (std::ssize(body_) * run_), 1, kMostRows);
  return waits ? std::bit_floor<uint64_t>(most) : 1;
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
