#include "codegen/cuda/loops/fold.h"

#include <absl/strings/str_join.h>

#include "codegen/cuda/bodies/occupancy.h"
#include "codegen/cuda/bodies/scalar.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

// A longer sum is a sum of such chains, as the rounding error grows with the length.
constexpr int64_t kChainTerms = 256;

// Stores to variables may follow the operation that gives a term's value.
size_t value_position(const Body& term) {
  size_t position = term.size() - 1;
  while (term[position].kind == Op::Kind::store) --position;
  return position;
}

}  // namespace

Fold::Fold(Writer& out, const Stage& stage, std::vector<Substitution> results)
    : out_(out), stage_(stage), dtype_(dtype_of(stage)), results_(std::move(results)) {
  totals_ = declare("totals");
}

DType Fold::dtype_of(const Stage& stage) {
  return compute_type(stage.term[value_position(stage.term)].dtype);
}

std::string Fold::declare(std::string_view stem) {
  std::string name = out_.fresh(stem);
  const Texts starts(results_.size(), literal(dtype_, identity_of(stage_.combiner, dtype_)));
  out_.line(value_type(dtype_), " ", name, "[] = {", absl::StrJoin(starts, ", "), "};");
  return name;
}

std::string Fold::combined(const std::string& a, const std::string& b) const {
  return cast(value_type(dtype_), elementwise(stage_.combiner, dtype_, {a, b}));
}

void Fold::add(const Points& serial) {
  Points points{.at = {}, .variable_of = serial.variable_of};
  for (const Substitution& step : serial.at) {
    for (const Substitution& result : results_) {
      points.at.emplace_back(step).insert(result.begin(), result.end());
    }
  }
  const std::vector<Texts> values = emit_merged(out_, stage_.term, points);
  const size_t last = value_position(stage_.term);
  const Op& term = stage_.term[last];
  const bool fuses = contracts_into(stage_.combiner, term);
  for (size_t point = 0; point < points.at.size(); ++point) {
    const std::string total = concat(totals_, "[", point % results_.size(), "]");
    const std::string next = fuses ? concat("fma(", values[term.operands[0]][point], ", ",
                                            values[term.operands[1]][point], ", ", total, ")")
                                   : combined(total, values[last][point]);
    const std::string counts = out_.condition({mask_of(points.at[point])});
    out_.line(total, " = ", counts == "true" ? next : concat(counts, " ? ", next, " : ", total),
              ";");
  }
}

void Fold::add_all(const Walk& share, const Points& context) {
  const auto add_step = [&](Points points) {
    points.variable_of = context.variable_of;
    add(points);
  };
  const int64_t most = count_of(share.counters).bounds().high / share.members.bounds().low;
  if (stage_.combiner != Prim::add || !is_float(dtype_) || most <= 2 * kChainTerms) {
    return walk(out_, share, add_step);
  }
  const std::string earlier = declare("earlier");
  const std::string steps = out_.fresh("steps");
  const int64_t period = power_of_two(1.0 * kChainTerms / (share.lanes * share.unroll));
  out_.line("u32 ", steps, " = 0;");
  walk(out_, share, [&](const Points& points) {
    add_step(points);
    out_.line("if (++", steps, " % ", period, " == 0) move_sums(", totals_, ", ", earlier, ");");
  });
  out_.line("move_sums(", earlier, ", ", totals_, ");");
}

std::string Fold::call_arguments(int64_t room) const {
  const std::string type = value_type(dtype_);
  return concat(totals_, ", shared + ", room, ", [](", type, " a, ", type, " b) { return ",
                combined("a", "b"), "; }");
}

void Fold::across_neighbours(const Expr& members, int64_t room) {
  if (members == 1) return;
  out_.line("fold_neighbours(", call_arguments(room), ", ", out_.index(members), ");");
}

int64_t Fold::room_for_neighbours(const Stage& stage, int64_t results) {
  return room_for_block(stage, results, kWarpThreads);
}

void Fold::across_block(const Expr& distance, int threads, int64_t room, const Exprs& wanted) {
  if (distance == threads) return;
  out_.line("fold_block<", threads, ">(", call_arguments(room), ", ", out_.index(distance), ", ",
            out_.condition(wanted), ");");
}

int64_t Fold::room_for_block(const Stage& stage, int64_t results, int threads) {
  return results * threads * bytes_of(dtype_of(stage));
}

Points Fold::results() const {
  Points points{.at = results_};
  for (size_t i = 0; i < results_.size(); ++i) {
    points.accumulators.push_back(concat(totals_, "[", i, "]"));
  }
  return points;
}

Exprs serial_order(const Stage& stage) {
  const Accesses loads = accesses_of(stage.term, counters_of(stage));
  Access leader = loads.empty() ? Access() : loads[0];
  // A counter that the load ignores would only repeat it.
  for (const Expr& counter : stage.serial) {
    leader.strides.try_emplace(counter, std::numeric_limits<double>::infinity());
  }
  return ordered_by(leader, stage.serial);
}

bool folds_along_rows(const Stage& stage) {
  constexpr int64_t kShortRun = 8;  // of terms, which one thread takes more cheaply than several
  const Exprs serial = serial_order(stage);
  if (stage.parallel.empty() && !count_of(serial).is_constant()) return true;
  if (serial.empty() || provably_less_equal(count_of(serial), kShortRun)) return false;
  if (count_of(stage.parallel) == 1) return true;
  const Expr run = extent_of(serial.back());
  if (provably_less_equal(run, kShortRun - 1) &&
      provably_less_equal(count_of(serial), kWindowTerms)) {
    return false;
  }
  const Accesses loads = accesses_of(stage.term, counters_of(stage));
  const auto traffic = [&](const Expr& counter) {
    double sum = 0;
    for (const Access& load : loads) {
      const double least = load.stride(counter) == 0 ? 0 : bytes_of(load.op.dtype);
      sum += load.bytes * std::max(load.step_bytes(counter), least);
    }
    return sum;
  };
  return std::ranges::none_of(stage.parallel, [&](const Expr& counter) {
    return !loads.empty() && loads[0].stride(counter) != 0 &&
           traffic(counter) < traffic(serial.back());
  });
}

int64_t terms_in_flight(const Stage& stage, const Expr& packs, int64_t points_in_pack) {
  constexpr int64_t kMostPacks = 8;
  const int64_t wanted = points_in_pack == 1 ? kMostPacks : kMostPacks / 2;
  const int64_t most = std::max<int64_t>(packs.bounds().high, 1);
  return affordable(most <= kMostPacks ? most : wanted, points_in_pack * cost_of(stage.term));
}

}  // namespace tensmith::cuda
