#include "codegen/cpu/bodies/costs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

constexpr double kPlainCycles = 0.5;
constexpr double kCostlyCycles = 7;
// For each lane. Gathers and scatters are dearer than the scalar accesses that they stand for.
constexpr double kGatherCycles = 1.5;
constexpr double kScatterCycles = 2.5;
constexpr double kAlternateCycles = 2;  // for a vector of every second element, by shuffles
constexpr double kLaneDivisionCycles = 4;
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

}  // namespace

double cycles_of(const Body& body, const std::optional<Expr>& counter, int64_t lanes) {
  if (body.empty()) return 0;
  Exprs varying;  // the counter, then the looked-up indices that differ between lanes
  if (counter) varying.push_back(*counter);
  std::vector<bool> varies;
  double cycles = kLoopCycles;
  for (const Op& op : body) {
    varies.push_back(
        std::ranges::any_of(varying,
                            [&](const Expr& symbol) { return uses_counter(op, symbol); }) ||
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
  if (has_lookup(body)) return {};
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

Expr times(const Expr& count, double cycles) {
  constexpr int64_t kFraction = 64;
  return floor_div(count * std::llround(cycles * kFraction), kFraction);
}

}  // namespace tensmith::cpu
