#include "passes/quantization/integer_products.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/dot_product.h"
#include "ops/narrow.h"
#include "ops/ops.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/merged_views.h"
#include "passes/builders/operand_forms.h"

namespace tensmith::quantization {
namespace {

using namespace ops;

// An f32 holds every integer up to this.
constexpr int64_t kExactInFloat = int64_t{1} << 24;

// With fewer, screening a row takes longer than it saves.
constexpr int64_t kColumnsWorthScreening = 32;
constexpr int64_t kSafeTerm = 64;  // in magnitude, whatever its neighbour

bool is_constant_along(Value x, const Ints& axes) {
  const Placement place(x);
  return std::ranges::none_of(axes, [&](int64_t axis) { return place.varies_along(axis); });
}

Value first_along(Value x, const Ints& axes) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  return merged::slice(x, Exprs(x.rank()), Ints(x.rank(), 1), shape);
}

// Makes two axes of one: the parts, and the steps of each, which end in zeros.
Value split_in_parts(Value x, int64_t axis, int64_t parts) {
  const Expr steps = ceil_div(x.size(axis), parts);
  return unflatten(padded_to(x, axis, steps * parts), axis, {parts, steps});
}

class IntegerProduct {
 public:
  IntegerProduct(const Node& node, const CodedOperand& term, const CodedOperand& factor)
      : node_(node),
        term_(term),
        factor_(factor),
        convolves_(node.prim == Prim::convolution),
        rank_(node.types[0].rank()),
        term_depth_(axis_range(convolves_ ? 1 : rank_ - 1, rank_)),
        factor_depth_(convolves_ ? axis_range(1, rank_) : Ints{rank_ - 2}) {}

  bool can_scale_sums() const {
    return is_constant_along(term_.scales(), term_depth_) &&
           is_constant_along(factor_.scales(), factor_depth_) &&
           provably_less_equal(depth_of(node_), INT32_MAX / widest_product());
  }

  Value scaled(Value sums) const {
    const Value rows = to(first_along(term_.scales(), term_depth_), DType::f32);
    const Value columns = to(per_column(factor_.scales()), DType::f32);
    return to(sums, DType::f32) * (rows * columns);
  }

  // With what is left of the zero points in p and q, the sum of (t - p)(f - q) is
  // sum tf - q sum t - p sum (f - q).
  Value sums(const Target& target) const {
    Attributes attributes = node_.attributes;
    attributes.set("accumulator", DType::i32);
    const auto multiply = [&](Value term, Value factor) {
      return term.graph().emit(node_.prim, {term, factor}, attributes)[0];
    };
    if (!fills_tile(node_)) return multiply(term_.offsets(), factor_.offsets());

    if (!is_constant_along(factor_.zero_points(), factor_depth_)) {
      return multiply(term_.offsets(), factor_.offsets());
    }

    const auto [term_type, factor_type] = operand_types(target);
    auto [term, p] = term_type == DType::i16 ? wide_term(factor_type) : byte_term(term_type);
    if (p && is_padded()) term = pad_with(term, prims::convert(*p, term_type), attributes);
    const Value factor = factor_.codes_as(factor_type);
    Value result = multiply(term, factor);
    if (!is_centred(factor_, factor_type)) {
      const Value q = per_column(moved_zero_points(factor_, factor_type));
      result = result - q * row_sums(term, attributes);
    }
    if (!p) return result;
    const Value totals = reduce(Prim::sum, to(factor_.offsets(), DType::i32), factor_depth_, true);
    return result - *p * per_column(prims::clone(totals));
  }

  // For a target without integer tiles: floats, in parts that are too short to round.
  Value sums_through_floats() const {
    const Expr length = node_.operands[1].size(-2);
    const Expr depth = depth_of(node_);
    const int64_t step = depth.is_constant()
                             ? depth.constant() / length.constant() * widest_product()
                             : kExactInFloat + 1;
    const DType dtype = step > kExactInFloat ? DType::f64 : DType::f32;
    const int64_t parts =
        dtype == DType::f64 ? 1 : ceil_div(length, kExactInFloat / step).constant();
    Attributes attributes = node_.attributes;
    attributes.set("accumulator", dtype);
    const auto multiply = [&](Value term, Value factor) {
      return to(term.graph().emit(node_.prim, {term, factor}, attributes)[0], DType::i32);
    };
    const Value term = to(term_.offsets(), dtype);
    const Value factor = to(factor_.offsets(), dtype);
    if (parts == 1) return multiply(term, factor);
    const Value split = split_in_parts(factor, -2, parts);
    if (!convolves_) {
      const Value sums = multiply(transpose(split_in_parts(term, -1, parts), -3, -2), split);
      return reduce(Prim::sum, sums, {-3}, false);
    }
    // Each group becomes several, whose results are added.
    const Value channels = split_in_parts(unflatten(term, -1, {factor.size(0), length}), -1, parts);
    const Value sums = multiply(flatten(channels, -3), flatten(movedim(split, {-3}, {1}), 0, 1));
    const Value apart = unflatten(sums, -1, {factor.size(0), parts, factor.size(-1)});
    return flatten(reduce(Prim::sum, apart, {-2}, false), -2);
  }

 private:
  int64_t widest_product() const { return term_.widest_offset() * factor_.widest_offset(); }

  bool is_padded() const {
    const Exprs none(rank_ - 2);
    return convolves_ &&
           (node_.attributes.exprs("low") != none || node_.attributes.exprs("high") != none);
  }

  bool has_one_zero_point_per_sum() const {
    return is_constant_along(term_.zero_points(), is_padded() ? axis_range(0, rank_) : term_depth_);
  }

  // Of the term and the factor, for the target's fastest `Dot`.
  std::pair<DType, DType> operand_types(const Target& target) const {
    using enum DType;
    if (target.byte_dot != Target::ByteDot::none && has_one_zero_point_per_sum()) {
      return {target.byte_dot == Target::ByteDot::unsigned_by_signed ? u8 : i8, i8};
    }
    const Value factor = node_.operands[1];
    if (!is_screened(dot_of(target, u8, i8)) || !factor.type().is_static() ||
        mod(factor.size(-2), kScreenedSteps) != 0 ||
        factor.size(-1).constant() < kColumnsWorthScreening) {
      return {i16, i8};
    }
    return is_centred(term_, u8) ? std::pair(u8, i8) : std::pair(i16, u8);
  }

  struct Term {
    Value values;
    std::optional<Value> zero_points;  // i32, unless they are 0
  };

  Term byte_term(DType dtype) const {
    if (is_centred(term_, dtype)) return {term_.codes_as(dtype)};
    return {term_.codes_as(dtype), first_along(moved_zero_points(term_, dtype), term_depth_)};
  }

  // Codes crowd around their zero point. If that lies near an end of their range, a centre further
  // in leaves screening fewer large terms.
  Term wide_term(DType factor_type) const {
    const auto [low, high] = integer_range(term_.dtype());
    const std::optional<int64_t> zero = term_.known_zero_point();
    if (factor_type != DType::u8 || is_padded() || !has_one_zero_point_per_sum() ||
        (zero && low + kSafeTerm <= *zero && *zero <= high - kSafeTerm)) {
      return {term_.offsets()};
    }
    const auto centre_of = [&, low = low, high = high](Value zeros) {
      return clamp(to(zeros, DType::i16), low + kSafeTerm, high - kSafeTerm);
    };
    const Values& parts = term_.decoding().operands;
    const Value zeros = first_along(term_.zero_points(), term_depth_);
    return {term_.viewed(to(parts[0], DType::i16) - centre_of(parts[1])),
            to(zeros, DType::i32) - to(centre_of(zeros), DType::i32)};
  }

  // The sums of the term along the depth, in a shape that broadcasts to the result.
  Value row_sums(Value term, const Attributes& attributes) const {
    if (!convolves_) return reduce(Prim::sum, to(term, DType::i32), {-1}, true);
    Shape taps = node_.operands[1].shape();
    const Value groups = unflatten(to(term, DType::i32), -1, {taps[0], taps[rank_ - 1]});
    taps[rank_ - 1] = taps[rank_] = 1;
    const Value ones = prims::full(term.graph(), {DType::i32, taps}, int64_t{1});
    const Values operands = {reduce(Prim::sum, groups, {-1}, false), ones};
    return over_columns(term.graph().emit(Prim::convolution, operands, attributes)[0]);
  }

  static bool is_centred(const CodedOperand& operand, DType dtype) {
    return operand.known_zero_point() == -shift_between(operand.dtype(), dtype);
  }

  static Value moved_zero_points(const CodedOperand& operand, DType dtype) {
    // Arithmetic would hide that they repeat, so the repetitions go first.
    const Placement place(operand.zero_points());
    Ints repeating = axis_range(0, std::ssize(place.counters));
    std::erase_if(repeating, [&](int64_t axis) { return place.varies_along(axis); });
    const Value moved = to(first_along(operand.zero_points(), repeating), DType::i32) +
                        shift_between(operand.dtype(), dtype);
    return prims::broadcast(moved, operand.zero_points().shape());
  }

  // A convolution's own padding is 0, which is not the zero point.
  Value pad_with(Value image, Value fill, Attributes& attributes) const {
    const auto amounts = [&](const char* side) {
      const Exprs spatial = attributes.exprs(side);
      attributes.set(side, Exprs(spatial.size()));
      return join(join({0}, spatial), {0});
    };
    const Exprs low = amounts("low");
    fill = prims::reshape(first_along(fill, axis_range(0, rank_)), {});
    return prims::pad(image, fill, low, amounts("high"));
  }

  // From the factor's shape to one that broadcasts to the result.
  Value per_column(Value x) const {
    x = first_along(x, factor_depth_);
    return convolves_ ? along_axis(flatten(x), rank_ - 1, rank_) : x;
  }

  // From one column for each group to one that broadcasts to the result.
  Value over_columns(Value x) const {
    if (x.size(-1) == 1) return x;
    const Value groups = unsqueeze(x, -1);
    const Shape spread = with_size(groups.shape(), rank_, node_.operands[1].size(-1));
    return prims::reshape(prims::broadcast(groups, spread), node_.types[0].shape);
  }

  const Node& node_;
  const CodedOperand& term_;
  const CodedOperand& factor_;
  bool convolves_;
  int64_t rank_;
  Ints term_depth_;  // the axes that meet in one sum
  Ints factor_depth_;
};

}  // namespace

std::optional<Value> integer_product(const Node& node, const CodedOperand& term,
                                     const CodedOperand& factor, const Target& target) {
  if (!term.has_whole_zero_points() || !factor.has_whole_zero_points()) return std::nullopt;
  const IntegerProduct product(node, term, factor);
  if (!term.has_scales()) {
    return target.is_gpu() ? product.sums_through_floats() : product.sums(target);
  }
  if (target.is_gpu() || !product.can_scale_sums()) return std::nullopt;
  return product.scaled(product.sums(target));
}

}  // namespace tensmith::quantization
