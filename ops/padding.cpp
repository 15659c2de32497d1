#include "ops/padding.h"

#include <array>

#include "ir/builder.h"
#include "ir/error.h"
#include "ops/movement.h"
#include "ops/promotion.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// Applies the negative amounts.
Value crop(Value x, const Exprs& low, const Exprs& high) {
  Exprs starts;
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    starts.push_back(max(-low[axis], 0));
    shape.push_back(x.size(axis) - starts.back() - max(-high[axis], 0));
  }
  require_sizes(x.graph(), shape);
  return prims::slice(x, starts, Ints(x.rank(), 1), shape);
}

Exprs positive_parts(Exprs amounts) {
  for (Expr& amount : amounts) amount = max(amount, 0);
  return amounts;
}

// Extends one axis with copies of its own elements.
Value extend(Value x, int64_t axis, const Expr& low, const Expr& high, const std::string& mode) {
  Expr size = x.size(axis);
  auto require_size = [&](const Expr& least) {
    require(x.graph(), is_at_most(least, size), [&] {
      return concat("cannot pad axis ", axis, " of ", to_string(x.type()), " by ", to_string(low),
                    " and ", to_string(high), " in the mode '", mode, "': it is too short");
    });
  };
  auto part = [&](const Expr& start, const Expr& length) {
    return prims::slice_axis(x, axis, start, length);
  };
  if (mode == "reflect") {
    require_size(max(low, high) + 1);
    return cat({flip(part(1, low), {axis}), x, flip(part(size - 1 - high, high), {axis})}, axis);
  }
  if (mode == "circular") {
    require_size(max(low, high));
    return cat({part(size - low, low), x, part(0, high)}, axis);
  }
  require_size(1);
  return cat({repeat_interleave(part(0, 1), low, axis), x,
              repeat_interleave(part(size - 1, 1), high, axis)},
             axis);
}

// Stacks sequences of different lengths, which lie along their first axes.
Value pad_sequence(const Values& sequences, bool batch_first, double value,
                   const std::string& side) {
  if (sequences.empty()) fail("cannot pad an empty list of sequences");
  if (side != "left" && side != "right") {
    fail("expected the padding side 'left' or 'right', but got '", side, "'");
  }
  Expr longest = 0;
  for (const Value sequence : sequences) {
    longest = max(longest, sequence.size(existing_axis(sequence, 0)));
  }
  const Value first = sequences.front();
  Values padded;
  for (const Value sequence : sequences) {
    Exprs amounts(2 * sequence.rank());
    amounts[amounts.size() - (side == "left" ? 2 : 1)] = longest - sequence.size(0);
    padded.push_back(pad(to(sequence, first.dtype()), amounts, "constant", value));
  }
  return stack(padded, batch_first ? 0 : 1);
}
ATEN_OP(pad_sequence,
        "pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0.0, "
        "str padding_side='right')");

}  // namespace

Value pad(Value x, const Exprs& amounts, const std::string& mode,
          const std::optional<Scalar>& value) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.rank()) {
    fail("cannot pad ", to_string(x.type()), " by ", to_string(amounts),
         ": expected at most one pair of amounts for each axis");
  }
  if (mode != "constant" && mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail("unknown padding mode '", mode, "'");
  }
  Exprs low(x.rank(), 0);
  Exprs high(x.rank(), 0);
  Shape shape = x.shape();
  for (int64_t pair = 0; pair < std::ssize(amounts) / 2; ++pair) {
    int64_t axis = x.rank() - 1 - pair;
    low[axis] = amounts[2 * pair];
    high[axis] = amounts[(2 * pair) + 1];
    shape[axis] = shape[axis] + low[axis] + high[axis];
  }
  Exprs before = positive_parts(low);
  Exprs after = positive_parts(high);

  // Only circular padding does not see the elements that are cropped.
  if (mode == "circular") x = crop(x, low, high);
  if (mode != "constant") {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (before[axis] != 0 || after[axis] != 0)
        x = extend(x, axis, before[axis], after[axis], mode);
    }
  } else if (join(before, after) != Exprs(2 * x.rank(), 0)) {
    x = prims::pad(x, value.value_or(0).to_tensor(x.graph(), x.dtype()), before, after);
  }
  return restate(mode == "circular" ? x : crop(x, low, high), shape);
}
ATEN_OP(pad, "pad(Tensor self, SymInt[] pad, str mode='constant', float? value=None)");
ATEN_OP([](Value x, const Exprs& by, const Scalar& value) { return pad(x, by, "constant", value); },
        "constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0)");
ATEN_OP(
    [](Value x, const Exprs& amounts, int64_t mode, const std::optional<Scalar>& value) {
      constexpr std::array kModes = {"reflect", "replicate", "circular", "constant"};
      if (mode < 0 || mode >= std::ssize(kModes)) fail("unknown padding mode ", mode);
      return pad(x, amounts, kModes[mode], value);
    },
    "_pad_enum(Tensor self, SymInt[] pad, int mode, float? value=None)");
ATEN_OP([](Value x, const Exprs& amounts) { return pad(x, amounts, "circular"); },
        "_pad_circular(Tensor self, SymInt[] pad)");
ATEN_OP([](Value x, const Exprs& amounts) { return pad(x, amounts, "reflect"); },
        "reflection_pad1d(Tensor self, SymInt[2] padding)",
        "reflection_pad2d(Tensor self, SymInt[4] padding)",
        "reflection_pad3d(Tensor self, SymInt[6] padding)");
ATEN_OP([](Value x, const Exprs& amounts) { return pad(x, amounts, "replicate"); },
        "replication_pad1d(Tensor self, SymInt[2] padding)",
        "replication_pad2d(Tensor self, SymInt[4] padding)",
        "replication_pad3d(Tensor self, SymInt[6] padding)");

Value pad_axis(Value x, int64_t axis, const Expr& low, const Expr& high, const Operand& fill) {
  const Exprs none(x.rank());
  return prims::pad(x, fill.to_tensor(x.graph(), x.dtype()), with_size(none, axis, low),
                    with_size(none, axis, high));
}

Value spread(Value x, int64_t axis, int64_t step) {
  if (step == 1) return x;
  return flatten(pad_axis(unsqueeze(x, axis + 1), axis + 1, 0, step - 1), axis, axis + 1);
}

}  // namespace tensmith::ops
