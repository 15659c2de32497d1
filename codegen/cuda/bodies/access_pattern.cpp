#include "codegen/cuda/bodies/access_pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/bodies/thread_points.h"

namespace tensmith::cuda {
namespace {

constexpr int64_t kTypicalSize = 512;

// With `moved` at `step`, and the other counters at 0.
double estimate(const Expr& expr, const Expr& moved, double step) {
  if (expr.is_constant()) return static_cast<double>(expr.constant());
  if (expr == moved) return step;
  if (expr.kind() == Expr::Kind::symbol) {
    const auto [low, high] = expr.bounds();
    return expr.extent() ? 0 : static_cast<double>(std::clamp(kTypicalSize, low, high));
  }
  double value = estimate(expr.operands()[0], moved, step);
  for (const Expr& operand : expr.operands().subspan(1)) {
    const double next = estimate(operand, moved, step);
    const double quotient = next == 0 ? 0 : std::floor(value / next);
    switch (expr.kind()) {
        // clang-format off
      case Expr::Kind::add: value += next; break;
      case Expr::Kind::mul: value *= next; break;
      case Expr::Kind::floor_div: value = quotient; break;
      case Expr::Kind::mod: value -= quotient * next; break;
      case Expr::Kind::min: value = std::min(value, next); break;
      default: value = std::max(value, next);
        // clang-format on
    }
  }
  return value;
}

// An index that moves only now and then, like i // 8, has a stride between 0 and 1.
double stride_of(const Expr& index, const Expr& counter) {
  if (!depends_on(index, counter)) return 0;
  const double middle = estimate(index, counter, 1);
  return std::max({std::abs(middle - estimate(index, counter, 0)),
                   std::abs(estimate(index, counter, 2) - middle), 0.5});
}

// By operation; for those that are no access, only whether it is 0 matters.
std::vector<double> strides_along(const Body& body, const Expr& counter) {
  std::vector<double> strides;
  Exprs scattered;
  for (const Op& op : body) {
    const bool inherits =
        std::ranges::any_of(op.operands, [&](int operand) { return strides[operand] != 0; });
    if (op.kind == Op::Kind::lookup && inherits) scattered.push_back(op.index);
    if (std::ranges::any_of(scattered, std::bind_front(depends_on, op.index))) {
      strides.push_back(std::numeric_limits<double>::infinity());
    } else {
      strides.push_back(inherits && !is_access(op) ? 1 : stride_of(op.index, counter));
    }
  }
  return strides;
}

int64_t cost_of_one(const Op& op) {
  if (op.kind == Op::Kind::constant) return 0;
  if (op.kind != Op::Kind::compute) return 1;
  const int64_t width = bit_width(op.dtype) == 64 ? 3 : 1;
  switch (op.prim) {
    case Prim::sin:
    case Prim::cos:
    case Prim::pow:
    case Prim::fmod:
      return 100 * width;
    case Prim::expm1:
    case Prim::log:
    case Prim::log1p:
    case Prim::tanh:
    case Prim::erf:
      return 25 * width;
    case Prim::exp:
    case Prim::sqrt:
    case Prim::div:
      return 10 * width;
    default:
      return 1;
  }
}

}  // namespace

double typical(const Expr& size) { return estimate(size, 0, 0); }

int64_t cost_of(const Body& body) {
  int64_t cost = 1;
  for (const Op& op : body) cost += cost_of_one(op);
  return cost;
}

double Access::stride(const Expr& counter) const {
  const auto found = strides.find(counter);
  return found == strides.end() ? 0 : found->second;
}

double Access::step_bytes(const Expr& counter) const {
  return std::min<double>(stride(counter) * bytes_of(op.dtype), kSectorBytes);
}

Accesses accesses_of(const Body& body, const Exprs& counters) {
  Accesses accesses;
  for (const Op& op : body) accesses.push_back({op, static_cast<double>(bytes_of(op.dtype))});
  for (const Expr& counter : counters) {
    const std::vector<double> strides = strides_along(body, counter);
    for (size_t i = 0; i < body.size(); ++i) {
      if (strides[i] == 0) continue;
      accesses[i].strides[counter] = strides[i];
      accesses[i].bytes *= typical(extent_of(counter));
    }
  }
  std::erase_if(accesses, [](const Access& access) { return !is_in_memory(access.op); });
  std::ranges::stable_sort(accesses, std::greater(), &Access::bytes);
  return accesses;
}

Exprs ordered_by(const Access& access, Exprs counters) {
  std::erase_if(counters, [](const Expr& counter) { return counter.is_constant(); });
  std::ranges::stable_sort(counters, std::greater(),
                           [&](const Expr& counter) { return access.stride(counter); });
  return counters;
}

// Packs of the widest type are one access each, so a warp's request has no gaps. A store that is no
// pack would write each sector several times; loads are spared that by the first-level cache.
std::optional<int64_t> pack_lanes(const Accesses& accesses, const Exprs& counters) {
  constexpr double kMinorShare = 0.125;
  int64_t widest = 0;
  const Access* heaviest = nullptr;
  Exprs leading;
  for (const Access& access : accesses) {
    if (counters.empty() || access.stride(counters.back()) != 1) continue;
    if (heaviest == nullptr) heaviest = &access;
    if (&access == heaviest || access.bytes > heaviest->bytes * kMinorShare) {
      widest = std::max(widest, bytes_of(access.op.dtype));
    }
    if (access.op.kind == Op::Kind::store) leading.push_back(access.op.index);
  }
  if (heaviest == nullptr) return std::nullopt;
  if (leading.empty()) leading.push_back(heaviest->op.index);
  const Expr count = count_of(counters);
  for (int64_t lanes = kPackBytes / widest; lanes > 1; lanes /= 2) {
    if (count.bounds().high < lanes) continue;
    const Points points =
        packs_at(counters, {Expr::counter("pack", ceil_div(count, lanes))}, lanes);
    const auto packs = [&](const Expr& index) {
      Exprs indices;
      for (const Substitution& point : points.at) indices.push_back(substitute(index, point));
      if (indices[0] - indices[1] == 1) std::ranges::reverse(indices);
      return is_pack(indices);
    };
    if (std::ranges::all_of(leading, packs)) return lanes;
  }
  return 1;
}

int64_t widest_pack(const Body& body, const Expr& counter) {
  for (const Access& access : accesses_of(body, {counter})) {
    if (access.stride(counter) == 1) return kPackBytes / bytes_of(access.op.dtype);
  }
  return 1;
}

int64_t power_of_two(double least) {
  constexpr double kMost = int64_t{1} << 40;
  return std::bit_ceil(static_cast<uint64_t>(std::ceil(std::clamp(least, 1.0, kMost))));
}

}  // namespace tensmith::cuda
