#include "ir/type_rules.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/limits.h"
#include "ir/operand_checks.h"
#include "ir/pairs.h"
#include "ir/routine.h"

namespace tensmith {
namespace {

using namespace checks;

// The operands from `first` on must index each axis of operand 0. Gives their shape.
const Shape& index_shape(const Node& node, int64_t first) {
  const Values& operands = node.operands;
  if (operands.empty() || operands[0].rank() == 0) refuse(node, "needs a tensor with an axis");
  if (std::ssize(operands) != first + operands[0].rank()) {
    refuse(node, "needs an index for each axis of ", describe(operands[0]), ", but got ",
           std::max<int64_t>(std::ssize(operands) - first, 0));
  }
  require_types(node, "indices", Values(operands.begin() + first, operands.end()),
                Types(operands[0].rank(), {DType::i64, operands[1].shape()}));
  return operands[1].shape();
}

Expr window_count(const Expr& size, const Expr& window, int64_t stride, int64_t dilation) {
  return max(floor_div(size - (window - 1) * dilation - 1, stride) + 1, 0);
}

DType accumulator_of(const Node& node) {
  Value x = node.operands[0];
  const DType other = node.operands[1].dtype();
  // Weight packing widens the first operand alone.
  if (x.dtype() != compute_type(other) && !(is_integer(x.dtype()) && is_integer(other))) {
    require_same_dtype(node, x, node.operands[1]);
  }
  require_numbers(node, x);
  DType accumulator = node.attributes.dtype("accumulator");
  if (is_float(accumulator) != is_float(x.dtype()) ||
      is_complex(accumulator) != is_complex(x.dtype()) || accumulator == DType::boolean ||
      bit_width(accumulator) < std::max(bit_width(x.dtype()), bit_width(other))) {
    refuse(node, "cannot accumulate ", to_string(x.dtype()), " in ", to_string(accumulator));
  }
  if (node.attributes.integer("panel") < 0) refuse(node, "needs a panel of 0 or more columns");
  return accumulator;
}

// A symbol that a region binds has no value outside it.
void require_no_escape(const Node& node, const Region& region) {
  for (const Node* inner : region.nodes) {
    if (inner->prim != Prim::bind) continue;
    for (Value result : region.results) {
      for (const Expr& size : result.shape()) {
        if (depends_on(size, inner->attributes.expr("symbol"))) {
          refuse(node, "cannot give ", describe(result), ", whose size depends on data inside it");
        }
      }
    }
  }
}

size_t region_count(Prim prim) {
  if (prim == Prim::cond || prim == Prim::while_loop) return 2;
  return has_trait(prim, trait::control) ? 1 : 0;
}

bool takes_complex(const Node& node) {
  using enum Prim;
  constexpr std::array kTakers = {
      convert, neg, add, sub,    mul, div,  eq,     ne,      where,  real,        imag,
      clone,   pad, cat, gather, sum, prod, cumsum, cumprod, matmul, convolution, routine};
  if (node.prim == scatter) {
    const std::string& combine = node.attributes.text("combine");
    return combine == "replace" || combine == "add";
  }
  return has_trait(node.prim, trait::view) || has_trait(node.prim, trait::control) ||
         std::ranges::count(kTakers, node.prim) != 0;
}

bool takes_narrow(const Node& node) {
  using enum Prim;
  constexpr std::array kTakers = {bitcast, where, clone, pad, cat, gather, hold};
  if (node.prim == scatter) return node.attributes.text("combine") == "replace";
  return has_trait(node.prim, trait::view) || has_trait(node.prim, trait::control) ||
         std::ranges::count(kTakers, node.prim) != 0;
}

namespace rule {

Types given(const Node& node) { refuse(node, "come only with a region"); }

Types constant(const Node& node) {
  allow_attributes(node, {"dtype", "value"});
  DType dtype = node.attributes.dtype("dtype");
  if (is_complex(dtype)) refuse(node, "cannot be complex; join two with `complex`");
  Element value = node.attributes.element("value");
  if (is_float(dtype) ? !std::holds_alternative<double>(value)
                      : convert_element(value, dtype) != value) {
    refuse(node, "needs a value that ", to_string(dtype), " can hold");
  }
  return {{dtype, {}}};
}

Types stored(const Node& node) {
  if (node.prim == Prim::literal) {
    allow_attributes(node, {"data"});
  } else {
    allow_attributes(node, {"data", "name", "pairs", "bytes"});
    if (node.attributes.text("name").empty()) refuse(node, "needs a name");
  }
  const Type type = node.attributes.data("data").type();
  if (node.attributes.find("bytes") != nullptr) {
    if (!is_narrow(type.dtype)) refuse(node, "cannot give ", to_string(type), " as bytes");
    return {{DType::u8, type.shape}};
  }
  return {node.attributes.find("pairs") != nullptr ? as_pairs(type) : type};
}

Types sizes(const Node& node) {
  allow_attributes(node, {"dtype", "shape", "values"});
  Type type{node.attributes.dtype("dtype"), to_exprs(node.attributes.ints("shape"))};
  require_valid(type);
  if (is_inexact(type.dtype)) refuse(node, "holds integers or booleans, not ", to_string(type));
  const Exprs& values = node.attributes.exprs("values");
  if (type.element_count() != std::ssize(values)) {
    refuse(node, "has ", values.size(), " values for ", to_string(type));
  }
  Bounds range = range_of(type.dtype);
  for (const Expr& value : values) {
    if (value.bounds().high < range.low || value.bounds().low > range.high) {
      refuse(node, "has the value ", to_string(value), ", which ", to_string(type.dtype),
             " cannot hold");
    }
  }
  return {type};
}

Types iota(const Node& node) {
  allow_attributes(node, {"size"});
  return {{DType::i64, {node.attributes.expr("size")}}};
}

Types random_state(const Node& node) {
  allow_attributes(node, {});
  return {{DType::i64, {2}}};
}

Types convert(const Node& node) {
  allow_attributes(node, {"dtype"});
  const DType dtype = node.attributes.dtype("dtype");
  if (node.prim == Prim::convert && is_narrow(dtype)) {
    refuse(node, "cannot give ", to_string(dtype), "; only a bitcast can");
  }
  return {{dtype, node.operands[0].shape()}};
}

Types bitcast(const Node& node) {
  const Value x = node.operands[0];
  const Type type = convert(node)[0];
  for (const DType dtype : {x.dtype(), type.dtype}) {
    if (dtype == DType::boolean || is_complex(dtype) ||
        bit_width(x.dtype()) != bit_width(type.dtype)) {
      refuse(node, "cannot read ", describe(x), " as ", to_string(type.dtype));
    }
  }
  return {type};
}

Types same(const Node& node) {
  allow_attributes(node, {});
  Value a = node.operands.back();
  Value b = node.operands[node.prim == Prim::where ? 1 : 0];
  if (a.type() != b.type()) {
    refuse(node, "needs operands of one type, but got ", describe(b), " and ", describe(a));
  }
  return {a.type()};
}

Types numeric(const Node& node) {
  require_numbers(node, node.operands[0]);
  return same(node);
}

Types floating(const Node& node) {
  Value x = node.operands[0];
  if (!is_float(x.dtype())) refuse(node, "needs floating-point numbers, but got ", describe(x));
  return same(node);
}

Types integral(const Node& node) {
  Value x = node.operands[0];
  if (!is_integer(x.dtype())) refuse(node, "needs integers, but got ", describe(x));
  return same(node);
}

Types bitwise(const Node& node) {
  Value x = node.operands[0];
  if (is_float(x.dtype())) refuse(node, "needs integers or booleans, but got ", describe(x));
  return same(node);
}

Types comparison(const Node& node) { return {{DType::boolean, same(node)[0].shape}}; }

Types where(const Node& node) {
  Types types = same(node);
  require_types(node, "its condition", {node.operands[0]}, {{DType::boolean, types[0].shape}});
  return types;
}

Types part(const Node& node) {
  const Type type = same(node)[0];
  if (!is_complex(type.dtype)) refuse(node, "needs complex numbers, but got ", to_string(type));
  return {{real_type(type.dtype), type.shape}};
}

Types complex(const Node& node) {
  const Type type = same(node)[0];
  if (type.dtype != DType::f32 && type.dtype != DType::f64) {
    refuse(node, "needs parts of f32 or f64, but got ", to_string(type));
  }
  return {{complex_type(type.dtype), type.shape}};
}

Types reshape(const Node& node) {
  allow_attributes(node, {"shape"});
  Value x = node.operands[0];
  Type type{x.dtype(), node.attributes.exprs("shape")};
  require_valid(type);
  Expr before = x.type().element_count();
  Expr after = type.element_count();
  if (provably_different(before, after)) {
    fail("cannot reshape ", describe(x), " to ", to_string(type.shape), ": element counts ",
         to_string(before), " and ", to_string(after), " differ");
  }
  return {type};
}

Types transpose(const Node& node) {
  allow_attributes(node, {"axes"});
  Value x = node.operands[0];
  list_of(node, "axes", x.rank());
  Shape shape;
  for (int64_t axis : distinct_axes(node)) shape.push_back(x.size(axis));
  return {{x.dtype(), shape}};
}

Types broadcast(const Node& node) {
  allow_attributes(node, {"shape"});
  Value x = node.operands[0];
  const Shape& shape = list_of(node, "shape", x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) != 1 && x.size(axis) != shape[axis]) {
      fail("cannot broadcast ", describe(x), " to ", to_string(shape), ": size ",
           to_string(x.size(axis)), " is neither 1 nor ", to_string(shape[axis]));
    }
  }
  return {{x.dtype(), shape}};
}

Types slice(const Node& node) {
  allow_attributes(node, {"starts", "steps", "shape"});
  Value x = node.operands[0];
  const Shape& shape = list_of(node, "shape", x.rank());
  const Exprs& starts = list_of(node, "starts", x.rank());
  list_of(node, "steps", x.rank());
  Ints steps = node.attributes.ints("steps");
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (steps[axis] == 0) refuse(node, "cannot take steps of 0");
    if (shape[axis].bounds().low < 1) continue;
    for (const Expr& end : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]}) {
      if (end.bounds().high < 0 || provably_less_equal(x.size(axis), end)) {
        fail("cannot slice ", describe(x), ": position ", to_string(end), " lies outside axis ",
             axis, ", of size ", to_string(x.size(axis)));
      }
    }
  }
  return {{x.dtype(), shape}};
}

Types window(const Node& node) {
  allow_attributes(node, {"axes", "shape", "strides", "dilations"});
  Ints axes = distinct_axes(node);
  const Shape& extents = list_at_least(node, "shape", std::ssize(axes), 1);
  Ints strides = positive_ints(node, "strides", std::ssize(axes));
  Ints dilations = positive_ints(node, "dilations", std::ssize(axes));
  Type type = node.operands[0].type();
  for (size_t i = 0; i < axes.size(); ++i) {
    type.shape[axes[i]] = window_count(type.shape[axes[i]], extents[i], strides[i], dilations[i]);
    type.shape.push_back(extents[i]);
  }
  return {type};
}

Types pad(const Node& node) {
  allow_attributes(node, {"low", "high"});
  Type type = node.operands[0].type();
  require_types(node, "its fill", {node.operands[1]}, {{type.dtype, {}}});
  const Exprs& low = list_at_least(node, "low", type.rank(), 0);
  const Exprs& high = list_at_least(node, "high", type.rank(), 0);
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    type.shape[axis] = low[axis] + type.shape[axis] + high[axis];
  }
  return {type};
}

Types cat(const Node& node) {
  allow_attributes(node, {"axis"});
  if (node.operands.empty()) refuse(node, "needs at least one tensor");
  int64_t axis = valid_axis(node, node.attributes.integer("axis"));
  Value first = node.operands[0];
  Type type = first.type();
  Expr total = 0;
  for (Value part : node.operands) {
    require_same_dtype(node, first, part);
    if (part.rank() == type.rank()) type.shape[axis] = part.size(axis);
    if (part.type() != type) {
      fail("cannot join ", describe(first), " and ", describe(part), " along axis ", axis,
           ": the other sizes differ");
    }
    total = total + part.size(axis);
  }
  type.shape[axis] = total;
  return {type};
}

Types gather(const Node& node) {
  allow_attributes(node, {});
  const Shape& shape = index_shape(node, 1);
  return {{node.operands[0].dtype(), shape}};
}

Types scatter(const Node& node) {
  allow_attributes(node, {"combine", "offset", "strides"});
  if (node.attributes.find("offset") != nullptr)
    list_of(node, "strides", node.operands.at(1).rank());
  index_shape(node, 2);
  require_same_dtype(node, node.operands[0], node.operands[1]);
  const std::string& combine = node.attributes.text("combine");
  if (combine == "add" || combine == "mul") {
    require_numbers(node, node.operands[0]);
  } else if (combine != "replace" && combine != "maximum" && combine != "minimum") {
    refuse(node, "combines by 'replace', 'add', 'mul', 'maximum' or 'minimum', not by '", combine,
           "'");
  }
  return {node.operands[0].type()};
}

Types reduction(const Node& node) {
  allow_attributes(node, {"axes"});
  if (node.prim == Prim::sum || node.prim == Prim::prod) require_numbers(node, node.operands[0]);
  Ints axes = distinct_axes(node);
  if (!std::ranges::is_sorted(axes)) {
    refuse(node, "needs ascending axes, but got ", to_string(to_exprs(axes)));
  }
  Type type = node.operands[0].type();
  for (int64_t axis : axes) type.shape[axis] = 1;
  return {type};
}

Types cumulative(const Node& node) {
  allow_attributes(node, {"axis"});
  if (node.prim != Prim::cummax) require_numbers(node, node.operands[0]);
  valid_axis(node, node.attributes.integer("axis"));
  return {node.operands[0].type()};
}

Types unpack(const Node& node) {
  allow_attributes(node, {"bits"});
  const Value words = node.operands[0];
  const Value scales = node.operands[1];
  const int64_t bits = node.attributes.integer("bits");
  if (bits != 4 && bits != 8) refuse(node, "needs codes of 4 or 8 bits");
  if (words.dtype() != DType::i32 || words.rank() != 2 || !words.type().is_static()) {
    refuse(node, "needs a matrix of i32 with fixed sizes, but got ", describe(words));
  }
  if (scales.rank() != 2 || scales.shape() != node.operands[2].shape() ||
      !scales.type().is_static() || scales.size(1) != words.size(1) || scales.size(0) == 0 ||
      words.size(0) == 0 || mod(words.size(0), scales.size(0)) != 0) {
    refuse(node, "cannot spread ", describe(scales), " and ", describe(node.operands[2]), " over ",
           describe(words));
  }
  return {{DType::f32, {words.size(0) * (32 / bits), words.size(1)}}};
}

Types matmul(const Node& node) {
  allow_attributes(node, {"accumulator", "panel"});
  Value a = node.operands[0];
  Value b = node.operands[1];
  auto cannot = [&](const auto&... reason) {
    fail("cannot multiply ", describe(a), " by ", describe(b), ": ", reason...);
  };
  if (a.rank() < 2 || a.rank() != b.rank()) cannot("both need the same rank, of 2 or more");
  if (a.size(-1) != b.size(-2)) {
    cannot("inner sizes ", to_string(a.size(-1)), " and ", to_string(b.size(-2)), " differ");
  }
  if (!std::equal(a.shape().begin(), a.shape().end() - 2, b.shape().begin())) {
    cannot("the batch sizes differ");
  }
  Type type{accumulator_of(node), a.shape()};
  type.shape.back() = b.size(-1);
  return {type};
}

Types convolution(const Node& node) {
  allow_attributes(node, {"strides", "dilations", "low", "high", "accumulator", "panel"});
  Value x = node.operands[0];
  Value weight = node.operands[1];
  auto cannot = [&](const auto&... reason) {
    fail("cannot convolve ", describe(x), " (channels last) with ", describe(weight),
         " (groups, taps, input and output channels): ", reason...);
  };
  if (x.rank() < 3 || weight.rank() != x.rank() + 1) cannot("the ranks do not fit");
  Expr channels = weight.size(0) * weight.size(-2);
  if (x.size(-1) != channels) {
    cannot("the input has ", to_string(x.size(-1)), " channels, and the weight expects ",
           to_string(channels));
  }
  int64_t spatial = x.rank() - 2;
  Ints strides = positive_ints(node, "strides", spatial);
  Ints dilations = positive_ints(node, "dilations", spatial);
  const Exprs& low = list_at_least(node, "low", spatial, 0);
  const Exprs& high = list_at_least(node, "high", spatial, 0);
  Shape shape = {x.size(0)};
  for (int64_t i = 0; i < spatial; ++i) {
    if (weight.size(i + 1) == 0) cannot("the kernel is empty");
    Expr padded = low[i] + x.size(i + 1) + high[i];
    shape.push_back(window_count(padded, weight.size(i + 1), strides[i], dilations[i]));
    if (shape.back() == 0) cannot("the kernel is larger than the padded size ", to_string(padded));
  }
  shape.push_back(weight.size(0) * weight.size(-1));
  return {{accumulator_of(node), shape}};
}

Types routine(const Node& node) {
  const RoutineCall call = RoutineCall::of(node.attributes);
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (!std::ranges::all_of(call.name, is_plain)) refuse(node, "cannot be named '", call.name, "'");
  Types types;
  while (node.attributes.find(concat("dtype", types.size())) != nullptr) {
    types.push_back({node.attributes.dtype(concat("dtype", types.size())),
                     node.attributes.exprs(concat("shape", types.size()))});
  }
  if (types.empty()) refuse(node, "needs a result");
  return types;
}

Types hold(const Node& node) {
  allow_attributes(node, {"kept"});
  const Type handle = {DType::f32, {}};
  const size_t operands = node.attributes.expr("kept") == 0 ? node.operands.size() : 2;
  if (operands < 1 || operands > 2 || operands != node.operands.size()) {
    refuse(node, "takes a tensor, and the handle of any elements that it keeps");
  }
  if (operands == 2) require_types(node, "its handle", {node.operands[1]}, {handle});
  return {handle};
}

Types fetch(const Node& node) {
  allow_attributes(node, {"dtype", "shape"});
  require_types(node, "its handle", node.operands, {{DType::f32, {}}});
  const DType dtype = node.attributes.dtype("dtype");
  if (is_complex(dtype)) refuse(node, "is not defined for complex numbers");
  return {{dtype, node.attributes.exprs("shape")}};
}

Types nothing(const Node& node) {
  if (node.prim == Prim::check) {
    allow_attributes(node, {"condition", "message"});
    node.attributes.expr("condition");
    node.attributes.text("message");
    return {};
  }
  allow_attributes(node, {"symbol"});
  require_types(node, "its operand", node.operands, {{DType::i64, {}}});
  const Expr& symbol = node.attributes.expr("symbol");
  if (symbol.kind() != Expr::Kind::symbol || symbol.extent()) {
    refuse(node, "needs a symbol, but got ", to_string(symbol));
  }
  return {};
}

Types cond(const Node& node) {
  allow_attributes(node, {});
  require_types(node, "its condition", node.operands, {{DType::boolean, {}}});
  for (const Region& branch : node.regions) {
    require_types(node, "a branch's arguments", branch.arguments, {});
  }
  Types types = types_of(node.regions[0].results);
  Types others = types_of(node.regions[1].results);
  if (types != others) {
    fail("the branches of a condition must give the same types, but give ", describe(types),
         " and ", describe(others));
  }
  return types;
}

Types while_loop(const Node& node) {
  allow_attributes(node, {});
  Types carried = types_of(node.operands);
  require_types(node, "its condition's arguments", node.regions[0].arguments, carried);
  require_types(node, "its condition", node.regions[0].results, {{DType::boolean, {}}});
  require_types(node, "its body's arguments", node.regions[1].arguments, carried);
  require_types(node, "its body's results", node.regions[1].results, carried);
  return carried;
}

Types scan(const Node& node) {
  allow_attributes(node, {"carried", "length"});
  const Region& body = node.regions[0];
  const Expr& length = node.attributes.expr("length");
  if (length.bounds().high < 0) refuse(node, "cannot run ", to_string(length), " times");
  int64_t carried = node.attributes.integer("carried");
  if (carried < 0 || carried > std::min(std::ssize(node.operands), std::ssize(body.results))) {
    refuse(node, "cannot carry ", carried, " values with ", node.operands.size(), " operands and ",
           body.results.size(), " results");
  }
  Types arguments = types_of(node.operands);
  for (int64_t i = carried; i < std::ssize(arguments); ++i) {
    Shape& shape = arguments[i].shape;
    if (shape.empty() || shape[0] != length) {
      refuse(node, "of length ", to_string(length), " cannot run along ", to_string(arguments[i]));
    }
    shape.erase(shape.begin());
  }
  require_types(node, "its body's arguments", body.arguments, arguments);
  Types types = types_of(body.results);
  std::copy_n(arguments.begin(), carried, types.begin());
  require_types(node, "its body's results", body.results, types);
  for (int64_t i = carried; i < std::ssize(types); ++i) {
    types[i].shape.insert(types[i].shape.begin(), length);
  }
  return types;
}

Types composite(const Node& node) {
  const std::string& name = node.attributes.text("name");
  require_types(node, "its arguments", node.regions[0].arguments, types_of(node.operands));
  if (!captured_values(node).empty()) {
    refuse(node, "'", name, "' uses a value that is not among its operands");
  }
  return types_of(node.regions[0].results);
}

}  // namespace rule

constexpr std::array kRules = {
#define PRIMITIVE(name, arity, traits, type_rule) &rule::type_rule,
#include "ir/primitives.def"
#undef PRIMITIVE
};

}  // namespace

void require_valid(const Type& type) {
  if (type.rank() > limits::kRank) {
    fail("a tensor has ", type.rank(), " axes; the limit is ", limits::kRank);
  }
  // Zero sizes are left out, so that strides cannot overflow either.
  int64_t bits = bit_width(type.dtype);
  for (const Expr& size : type.shape) {
    if (size.bounds().high < 0) fail(to_string(type), " has a negative size");
    if (__builtin_mul_overflow(bits, std::max<int64_t>(size.bounds().low, 1), &bits)) {
      fail(to_string(type), " is too large");
    }
  }
}

Types infer_types(const Node& node) {
  int operands = arity(node.prim);
  if (operands >= 0 && operands != std::ssize(node.operands)) {
    refuse(node, "takes ", operands, " operands, but got ", node.operands.size());
  }
  if (node.regions.size() != region_count(node.prim)) {
    refuse(node, "takes ", region_count(node.prim), " regions, but got ", node.regions.size());
  }
  for (const Region& region : node.regions) require_no_escape(node, region);
  for (Value operand : node.operands) {
    if (is_complex(operand.dtype()) && !takes_complex(node)) {
      refuse(node, node.prim == Prim::scatter ? "can only replace or add" : "is not defined for",
             " complex numbers, but got ", describe(operand));
    }
    if (is_narrow(operand.dtype()) && !takes_narrow(node)) {
      refuse(node, "is not defined for ", describe(operand), "; cast it to a wider type");
    }
  }
  Types types = kRules[static_cast<size_t>(node.prim)](node);
  for (const Type& type : types) require_valid(type);
  return types;
}

}  // namespace tensmith
