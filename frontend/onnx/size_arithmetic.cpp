#include "frontend/onnx/size_arithmetic.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ir/strided_view.h"

namespace tensmith::onnx {
namespace {

using ops::is_at_most;

// Exporters reach a size in a handful of steps. The limit keeps each question cheap.
constexpr int kMaxTracedSteps = 48;
// A float32 holds the integers up to here, and tells their quotients from whole numbers.
constexpr int64_t kExactInFloat = int64_t{1} << 24;
// A constant with more binary places, such as 0.1, makes most products round.
constexpr int64_t kFinestFraction = 256;

struct Place {
  Value tensor;
  int64_t position;
};

bool is_traceable(const Type& type) {
  return type.is_static() && type.element_count().constant() <= kMaxSymbolicElements;
}

std::optional<Place> through_view(const Node& view, int64_t position) {
  if (!view.operands[0].type().is_static() || !is_traceable(view.types[0])) return {};
  if (view.prim == Prim::slice &&
      !std::ranges::all_of(view.attributes.exprs("starts"), &Expr::is_constant)) {
    return {};
  }
  Ints positions;
  strided_view(view, [](const Expr& expr) {
    return expr.constant();
  }).for_each_position([&](int64_t found) { positions.push_back(found); });
  return Place{view.operands[0], positions[position]};
}

std::optional<Place> through_cat(const Node& cat, int64_t position) {
  const int64_t axis = cat.attributes.integer("axis");
  const auto row_length = [&](Value x) { return product(ops::sizes_between(x, axis, x.rank())); };
  const int64_t whole = row_length(cat.result()).constant();
  int64_t column = position % whole;
  for (const Value part : cat.operands) {
    if (!part.type().is_static()) break;
    const int64_t length = row_length(part).constant();
    if (column < length) return Place{part, (position / whole * length) + column};
    column -= length;
  }
  return {};
}

std::optional<Place> through_gather(const Node& gather, int64_t position) {
  const Value x = gather.operands[0];
  if (!x.type().is_static()) return {};
  int64_t found = 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::optional<Exprs> indices = symbolic_values(gather.operands[axis + 1]);
    if (!indices || !(*indices)[position].is_constant()) return {};
    const int64_t index = (*indices)[position].constant();
    if (index < 0 || index >= x.size(axis).constant()) return {};
    found = (found * x.size(axis).constant()) + index;
  }
  return Place{x, found};
}

// Where the element was computed, before it was moved about.
Place origin_of(Place place) {
  while (!place.tensor.node->known.elements) {
    const Node& node = *place.tensor.node;
    std::optional<Place> earlier;
    if (has_trait(node.prim, trait::view)) earlier = through_view(node, place.position);
    if (node.prim == Prim::cat) earlier = through_cat(node, place.position);
    if (node.prim == Prim::gather) earlier = through_gather(node, place.position);
    if (!earlier) break;
    place = *earlier;
  }
  return place;
}

std::optional<Element> constant_at(const Place& place) {
  const Node& node = *place.tensor.node;
  if (node.prim == Prim::literal) return node.attributes.data("data").at(place.position);
  const std::optional<TensorData> data = constant_data(place.tensor);
  return data ? std::optional(data->at(place.position)) : std::nullopt;
}

// A float. One that is rounded is still whole only where the ratio is, and has the same floor.
struct Ratio {
  Expr top;
  Expr bottom = 1;  // positive

  bool is_rounded() const {
    return !bottom.is_constant() || (bottom.constant() & (bottom.constant() - 1)) != 0;
  }
  Expr floor() const { return floor_div(top, bottom); }
  Expr ceil() const { return ceil_div(top, bottom); }
  Expr trunc() const { return floor_div(max(top, 0), bottom) - floor_div(max(-top, 0), bottom); }
};

std::optional<Ratio> short_ratio(double number) {
  for (int64_t bottom = 1; bottom <= kFinestFraction; bottom *= 2) {
    const double top = number * static_cast<double>(bottom);
    if (std::abs(top) <= kExactInFloat && top == std::floor(top)) {
      return Ratio{static_cast<int64_t>(top), bottom};
    }
  }
  return {};
}

std::optional<Ratio> combine_ratios(Prim prim, const Ratio& a, const Ratio& b) {
  const Expr left = a.top * b.bottom;
  const Expr right = b.top * a.bottom;
  const Expr bottom = a.bottom * b.bottom;
  if (a.is_rounded() && b.is_rounded()) return {};
  // A sum that cancels most of a rounded term would bring its error to light.
  const bool only_grows =
      (a.top.bounds().low >= 0 || a.is_rounded()) && (b.top.bounds().low >= 0 || b.is_rounded());
  if (prim == Prim::add && only_grows) return Ratio{left + right, bottom};
  if (a.is_rounded() || b.is_rounded()) return {};
  switch (prim) {
    case Prim::add:
      return Ratio{left + right, bottom};
    case Prim::sub:
      return Ratio{left - right, bottom};
    case Prim::mul:
      return Ratio{a.top * b.top, bottom};
    case Prim::maximum:
      return Ratio{max(left, right), bottom};
    case Prim::minimum:
      return Ratio{min(left, right), bottom};
    case Prim::div:
      if (right.bounds().high < 0) return Ratio{-left, -right};
      return right.bounds().low >= 0 && right != 0 ? std::optional(Ratio{left, right})
                                                   : std::nullopt;
    default:
      return {};
  }
}

class ElementTracer {
 public:
  std::optional<Expr> integer(Place place) {
    place = origin_of(place);
    const Node& node = *place.tensor.node;
    if (node.known.elements) return (*node.known.elements)[place.position];
    if (--steps_left_ < 0 || is_narrow(place.tensor.dtype())) return {};
    if (const std::optional<Element> number = constant_at(place)) return std::get<int64_t>(*number);
    if (!has_trait(node.prim, trait::elementwise)) return {};
    if (const std::optional<Place> chosen = choice(node, place.position)) return integer(*chosen);

    // The graph knows the primitive's meaning, for operands that it knows.
    Graph& graph = place.tensor.graph();
    const bool of_floats = is_float(node.operands[0].dtype());
    const std::optional<Exprs> numbers =
        of_floats ? floats_as_integers(node, place.position) : integers(node, place.position);
    if (!numbers) return {};
    Values operands;
    for (size_t i = 0; i < numbers->size(); ++i) {
      const DType dtype = of_floats ? DType::i64 : node.operands[i].dtype();
      operands.push_back(prims::sizes(graph, dtype, {}, {(*numbers)[i]}));
    }
    const std::optional<Exprs> result =
        symbolic_values(graph.emit(node.prim, operands, node.attributes)[0]);
    return result ? std::optional(result->front()) : std::nullopt;
  }

  const Exprs& assumptions() const { return assumptions_; }

 private:
  std::optional<Place> choice(const Node& node, int64_t position) {
    if (node.prim != Prim::where) return {};
    const std::optional<Expr> condition = integer({node.operands[0], position});
    if (!condition || !condition->is_constant()) return {};
    return Place{node.operands[*condition != 0 ? 1 : 2], position};
  }

  std::optional<Exprs> integers(const Node& node, int64_t position) {
    Exprs numbers;
    for (const Value operand : node.operands) {
      const std::optional<Expr> number = integer({operand, position});
      if (!number) return {};
      numbers.push_back(*number);
    }
    return numbers;
  }

  // Operands of a conversion or a comparison, for which it gives the same result.
  std::optional<Exprs> floats_as_integers(const Node& node, int64_t position) {
    const std::optional<Ratio> a = real({node.operands[0], position});
    if (!a || node.prim == Prim::bitcast) return {};
    if (node.prim == Prim::convert) {
      return Exprs{node.types[0].dtype == DType::boolean ? a->top : a->trunc()};
    }
    const std::optional<Ratio> b = real({node.operands[1], position});
    if (!b || a->is_rounded() || b->is_rounded()) return {};
    return Exprs{a->top * b->bottom, b->top * a->bottom};
  }

  std::optional<Ratio> real(Place place) {
    place = origin_of(place);
    const DType dtype = place.tensor.dtype();
    if (--steps_left_ < 0 || (dtype != DType::f32 && dtype != DType::f64)) return {};
    if (const std::optional<Element> number = constant_at(place)) {
      return short_ratio(std::get<double>(*number));
    }
    if (!has_trait(place.tensor.node->prim, trait::elementwise)) return {};
    std::optional<Ratio> ratio = compute(*place.tensor.node, place.position);
    if (!ratio) return {};
    if (!ratio->bottom.is_constant()) assumptions_.push_back(is_at_most(1, ratio->bottom));
    if (std::optional<Expr> whole = exact_quotient(ratio->top, ratio->bottom)) ratio = {*whole};
    if (dtype == DType::f32) assume_precise(*ratio);
    return ratio;
  }

  std::optional<Ratio> compute(const Node& node, int64_t position) {
    if (const std::optional<Place> chosen = choice(node, position)) return real(*chosen);
    const Place first = {node.operands[0], position};
    if (node.prim == Prim::convert && !is_inexact(first.tensor.dtype())) {
      const std::optional<Expr> whole = integer(first);
      return whole && first.tensor.dtype() != DType::u64 ? std::optional(Ratio{*whole})
                                                         : std::nullopt;
    }
    std::optional<Ratio> a = real(first);
    if (!a || node.prim == Prim::convert) return a;
    if (node.prim == Prim::neg) return Ratio{-a->top, a->bottom};
    if (node.prim == Prim::floor) return Ratio{a->floor()};
    if (node.prim == Prim::ceil) return Ratio{a->ceil()};
    if (node.prim == Prim::trunc) return Ratio{a->trunc()};
    if (node.operands.size() != 2) return {};
    const std::optional<Ratio> b = real({node.operands[1], position});
    return b ? combine_ratios(node.prim, *a, *b) : std::nullopt;
  }

  void assume_precise(const Ratio& ratio) {
    Expr digits = ratio.top;
    while (!ratio.is_rounded() && digits != 0) {
      const std::optional<Expr> half = exact_quotient(digits, 2);
      if (!half) break;
      digits = *half;
    }
    const int64_t most = ratio.is_rounded() ? kExactInFloat / 2 : kExactInFloat;
    assumptions_.push_back(min(is_at_most(-most, digits), is_at_most(digits, most)));
  }

  int steps_left_ = kMaxTracedSteps;
  Exprs assumptions_;
};

}  // namespace

std::optional<Expr> known_element(Value x, int64_t position) {
  ElementTracer tracer;
  std::optional<Expr> element;
  try {
    element = tracer.integer({x, position});
  } catch (const Error& error) {
    // Expressions refuse to overflow, where the primitives wrap.
    if (error.kind() == Error::Kind::internal) throw;
  }
  if (!element || std::ranges::count(tracer.assumptions(), Expr(0)) > 0) return {};
  for (const Expr& assumption : tracer.assumptions()) {
    ops::require(x.graph(), assumption, [] {
      return "the model computes a size in floats, and these sizes make that inexact";
    });
  }
  return element;
}

Value resolved(Value x) {
  if (!is_integer(x.dtype()) || !is_traceable(x.type()) || x.node->known.elements) return x;
  std::optional<Exprs> values = known_integers(x);
  return values ? prims::sizes(x.graph(), x.dtype(), to_ints(x.shape()), *std::move(values)) : x;
}

}  // namespace tensmith::onnx
