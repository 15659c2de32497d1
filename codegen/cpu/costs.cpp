#include "codegen/cpu/costs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ir/register_tile.h"

namespace tensmith::cpu {
namespace {

constexpr double kPlainCycles = 0.5;
constexpr double kCostlyCycles = 7;
// For each lane. Gathers and scatters are dearer than the scalar accesses that they stand for.
constexpr double kGatherCycles = 1.5;
constexpr double kScatterCycles = 2.5;
constexpr double kAlternateCycles = 2;  // for a vector of every second element, by shuffles
constexpr double kTurnCycles = 3;       // for each lane of a group of interleaved accesses
constexpr double kLaneDivisionCycles = 4;
constexpr double kFoldLanesCycles = 10;
constexpr double kLoopCycles = 1;
constexpr int64_t kTypicalExtent = 64;
// Turning a square costs about what these many gathers do.
constexpr size_t kMinGroupMembers = 3;

// Whether `load` or `store_pair` shuffles whole vectors. A last, partial one is gathered.
bool alternates(const Body& body, const Op& op, const Expr& counter, int64_t lanes) {
  const int64_t extent = typical(extent_of(counter));
  return stride_along(op.index, counter) == Expr(2) && op.guard.empty() &&
         (extent % lanes == 0 || extent > 3 * lanes) &&
         (op.kind == Op::Kind::load || ends_in_pair(body));
}

double access_cycles(const Body& body, const Op& op, const Exprs& varying, int64_t lanes) {
  const auto moves = [&](const Expr& symbol) { return depends_on(op.index, symbol); };
  if (std::ranges::none_of(varying, moves)) return kPlainCycles;
  const std::optional<Expr> stride = stride_along(op.index, varying[0]);
  if (std::none_of(varying.begin() + 1, varying.end(), moves)) {
    if (stride == Expr(1)) return kPlainCycles;
    if (alternates(body, op, varying[0], lanes)) return kAlternateCycles;
  }
  const double each = op.kind == Op::Kind::load ? kGatherCycles : kScatterCycles;
  return static_cast<double>(lanes) * (stride ? each : each + kLaneDivisionCycles);
}

int64_t lanes_for(const Stage& stage, const Target& target) {
  bool doubles = false;
  for_each_op(stage, [&](const Op& op) { doubles |= op.dtype == DType::f64; });
  return vector_lanes(target, doubles ? DType::f64 : DType::f32);
}

// Only whole vectors are turned.
double map_cycles(Body body, const Expr& counter, int64_t lanes) {
  if (typical(extent_of(counter)) < lanes) return cycles_of(body, counter, lanes);
  const std::vector<AccessGroup> groups = interleaved_groups(body, counter, lanes);
  for (const AccessGroup& group : groups) {
    for (const AccessGroup::Member& member : group.members) body[member.op].index = counter;
  }
  return cycles_of(body, counter, lanes) +
         (static_cast<double>(std::ssize(groups) * lanes) * kTurnCycles);
}

VectorAxis vectors_along(const Stage& stage, const Expr& counter, int64_t lanes, bool serial) {
  const int64_t extent = typical(extent_of(counter));
  const double share =
      static_cast<double>(ceil_div(extent, lanes).constant()) / static_cast<double>(extent);
  if (stage.kind == Stage::Kind::map) {
    return {.counter = counter,
            .lanes = lanes,
            .epilogue_cycles = share * map_cycles(stage.epilogue, counter, lanes)};
  }
  return {.counter = counter,
          .lanes = lanes,
          .term_cycles = share * cycles_of(stage.term, counter, lanes),
          .epilogue_cycles = serial ? kFoldLanesCycles + cycles_of(stage.epilogue, std::nullopt, 0)
                                    : share * cycles_of(stage.epilogue, counter, lanes)};
}

}  // namespace

double cycles_of(const Body& body, const std::optional<Expr>& counter, int64_t lanes) {
  if (body.empty()) return 0;
  Exprs varying;  // the counter, then the looked-up indices that differ between lanes
  if (counter) varying.push_back(*counter);
  std::vector<bool> varies;
  double cycles = kLoopCycles;
  for (const Op& op : body) {
    const auto moves = [&](const Expr& expr) {
      return std::ranges::any_of(varying,
                                 [&](const Expr& symbol) { return depends_on(expr, symbol); });
    };
    varies.push_back(
        moves(op.index) || std::ranges::any_of(op.guard, moves) ||
        std::ranges::any_of(op.operands, [&](int operand) { return varies[operand]; }));
    if (op.kind == Op::Kind::lookup && varies[op.operands[0]]) varying.push_back(op.index);
    if (is_access(op)) {
      cycles += access_cycles(body, op, varying, lanes);
    } else if (op.kind == Op::Kind::compute && has_trait(op.prim, trait::costly)) {
      cycles += kCostlyCycles;
    } else if (op.kind != Op::Kind::constant) {
      cycles += kPlainCycles;
    }
  }
  return cycles;
}

bool is_contiguous(const Body& body, const Expr& counter) {
  return std::ranges::all_of(body, [&](const Op& op) {
    const std::optional<Expr> stride = stride_along(op.index, counter);
    return op.kind != Op::Kind::lookup && (stride == Expr(0) || stride == Expr(1));
  });
}

int64_t distance_along(const Op& access, const Expr& counter) {
  const std::optional<Expr> stride = stride_along(access.index, counter);
  return stride && stride->is_constant() ? std::abs(stride->constant())
                                         : std::numeric_limits<int64_t>::max();
}

std::vector<AccessGroup> interleaved_groups(const Body& body, const Expr& counter, int64_t lanes) {
  if (std::ranges::count(body, Op::Kind::lookup, &Op::kind) != 0) return {};
  std::vector<AccessGroup> families;  // of accesses that are a constant apart
  for (int number = 0; number < std::ssize(body); ++number) {
    const Op& op = body[number];
    if (!is_access(op) || !op.guard.empty() || compute_type(op.dtype) != DType::f32 ||
        !stride_along(op.index, counter) || distance_along(op, counter) <= 2) {
      continue;
    }
    auto family = std::ranges::find_if(families, [&](const AccessGroup& group) {
      const Op& first = body[group.members[0].op];
      return first.kind == op.kind && first.buffer == op.buffer &&
             (op.index - first.index).is_constant();
    });
    if (family == families.end()) {
      families.push_back({{{.op = number}}});
    } else {
      family->members.push_back(
          {number, (op.index - body[family->members[0].op].index).constant()});
    }
  }
  std::vector<AccessGroup> groups;
  for (AccessGroup& family : families) {
    std::ranges::sort(family.members, {}, &AccessGroup::Member::offset);
    std::optional<int64_t> start;
    for (const auto& [op, offset] : family.members) {
      const bool joins =
          start && offset - *start < lanes &&
          (body[op].kind == Op::Kind::load || offset - *start == std::ssize(groups.back().members));
      if (!joins) {
        groups.emplace_back();
        start = offset;
      }
      groups.back().members.push_back({op, offset - *start});
    }
  }
  std::erase_if(groups,
                [](const AccessGroup& group) { return group.members.size() < kMinGroupMembers; });
  return groups;
}

bool ends_in_pair(const Body& body) {
  if (body.size() < 2) return false;
  const Op& even = body[body.size() - 2];
  const Op& odd = body.back();
  return even.kind == Op::Kind::store && odd.kind == Op::Kind::store && even.buffer == odd.buffer &&
         even.guard == odd.guard && even.index + 1 == odd.index;
}

bool wants_wide_vectors(const Body& body, const Expr& counter) {
  const auto is_polynomial = [](const Op& op) {
    constexpr std::array kPolynomials = {Prim::exp,   Prim::expm1, Prim::log,
                                         Prim::log1p, Prim::tanh,  Prim::erf};
    return op.kind == Op::Kind::compute && op.dtype == DType::f32 &&
           std::ranges::find(kPolynomials, op.prim) != kPolynomials.end();
  };
  return std::ranges::any_of(body, is_polynomial) && is_contiguous(body, counter);
}

int64_t typical(const Expr& extent) {
  const Bounds bounds = extent.bounds();
  return std::max<int64_t>(std::clamp(kTypicalExtent, bounds.low, bounds.high), 1);
}

double point_cycles(const Stage& stage, const VectorAxis& axis) {
  double depth = 1;
  for (const Expr& extent : extents_of(stage.serial)) depth *= static_cast<double>(typical(extent));
  return axis.term_cycles * depth +
         axis.epilogue_cycles * (stage.kind == Stage::Kind::ordered ? depth : 1);
}

VectorAxis choose_vector_axis(const Stage& stage, const Target& target) {
  VectorAxis best{.term_cycles = cycles_of(stage.term, std::nullopt, 0),
                  .epilogue_cycles = cycles_of(stage.epilogue, std::nullopt, 0)};
  const int64_t lanes = lanes_for(stage, target);
  const auto consider = [&](const Exprs& dimensions, bool serial) {
    for (const Expr& counter : dimensions) {
      const VectorAxis axis = vectors_along(stage, counter, lanes, serial);
      // A tie goes to the inner dimension.
      if (point_cycles(stage, axis) <= point_cycles(stage, best)) best = axis;
    }
  };
  if (stage.kind == Stage::Kind::reduce) consider(stage.serial, true);
  consider(stage.parallel, false);
  if (stage.kind != Stage::Kind::ordered && best.counter && !stage.parallel.empty() &&
      best.counter == stage.parallel.back() && wants_wide_vectors(stage.epilogue, *best.counter)) {
    const int64_t extent = typical(extents_of(stage.parallel).back());
    if (extent % (2 * lanes) == 0 || extent > 16 * lanes) best.lanes *= 2;
  }
  return best;
}

const Op* streamed_factor(const Stage& stage, const VectorAxis& axis) {
  const Body& term = stage.term;
  if (stage.kind != Stage::Kind::reduce || stage.combiner != Prim::add || !axis.counter ||
      stage.serial.size() != 1 || stage.parallel.empty() || term.back().prim != Prim::mul ||
      !is_float(term.back().dtype) || !is_contiguous(term, *axis.counter)) {
    return nullptr;
  }
  const auto load_of = [&](int operand) {
    const Op* op = &term[term.back().operands[operand]];
    if (op->prim == Prim::convert) op = &term[op->operands[0]];
    return op->kind == Op::Kind::load && op->guard.empty() ? op : nullptr;
  };
  const Op* row = load_of(0);
  const Op* matrix = load_of(1);
  const Expr& column = stage.parallel.back();
  const bool streams = row != nullptr && matrix != nullptr && !depends_on(row->index, column) &&
                       depends_on(matrix->index, column) &&
                       depends_on(matrix->index, stage.serial[0]) &&
                       (axis.counter == column || axis.counter == stage.serial[0]);
  return streams ? matrix : nullptr;
}

Expr times(const Expr& count, double cycles) {
  constexpr int64_t kFraction = 64;
  return floor_div(count * std::llround(cycles * kFraction), kFraction);
}

}  // namespace tensmith::cpu
