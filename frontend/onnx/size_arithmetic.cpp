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

// The position in its first operand that a gather or scatter names with one of its indices.
std::optional<int64_t> indexed_position(const Node& node, int64_t entry) {
  const Value x = node.operands[0];
  if (!x.type().is_static()) return {};
  int64_t found = 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::optional<Exprs> indices = symbolic_values(node.operands.end()[axis - x.rank()]);
    if (!indices || !(*indices)[entry].is_constant()) return {};
    const int64_t index = (*indices)[entry].constant();
    if (index < 0 || index >= x.size(axis).constant()) return {};
    found = (found * x.size(axis).constant()) + index;
  }
  return found;
}

std::optional<Place> through_gather(const Node& gather, int64_t position) {
  const std::optional<int64_t> found = indexed_position(gather, position);
  return found ? std::optional(Place{gather.operands[0], *found}) : std::nullopt;
}

std::optional<Place> through_scatter(const Node& scatter, int64_t position) {
  const Value updates = scatter.operands[1];
  if (scatter.attributes.text("combine") != "replace" || !is_traceable(updates.type())) return {};
  Place place = {scatter.operands[0], position};
  for (int64_t entry = 0; entry < updates.type().element_count().constant(); ++entry) {
    const std::optional<int64_t> written = indexed_position(scatter, entry);
    if (!written) return {};
    if (*written == position) place = {updates, entry};
  }
  return place;
}

std::optional<Place> through_pad(const Node& pad, int64_t position) {
  const Value x = pad.operands[0];
  const Expr low = pad.attributes.exprs("low").empty() ? 0 : pad.attributes.exprs("low").front();
  if (x.rank() != 1 || !x.type().is_static() || !low.is_constant()) return {};
  position -= low.constant();
  return position >= 0 && position < x.size(0).constant() ? Place{x, position}
                                                          : Place{pad.operands[1], 0};
}

// A composite that passes on an operand is there only for its derivative.
std::optional<Place> through_composite(const Place& place) {
  const Node& node = *place.tensor.node;
  const Value result = node.regions[0].results[place.tensor.index];
  if (result.node->prim != Prim::arguments) return {};
  return Place{node.operands[result.index], place.position};
}

// How many leading elements of a vector a reduction or a running sum joins in one result.
std::optional<int64_t> folded_count(const Node& node, int64_t position) {
  if (!has_trait(node.prim, trait::reduction) && node.prim != Prim::cumsum) return {};
  const Value x = node.operands[0];
  if (x.rank() != 1 || !is_traceable(x.type()) || x.size(0) == 0) return {};
  return node.prim == Prim::cumsum ? position + 1 : x.size(0).constant();
}

// Where the element was computed, before it was moved about.
Place origin_of(Place place) {
  for (int step = 0; step < kMaxTracedSteps && !is_known(place.tensor); ++step) {
    const Node& node = *place.tensor.node;
    std::optional<Place> earlier;
    if (has_trait(node.prim, trait::view)) earlier = through_view(node, place.position);
    if (node.prim == Prim::cat) earlier = through_cat(node, place.position);
    if (node.prim == Prim::gather) earlier = through_gather(node, place.position);
    if (node.prim == Prim::scatter) earlier = through_scatter(node, place.position);
    if (node.prim == Prim::pad) earlier = through_pad(node, place.position);
    if (node.prim == Prim::composite) earlier = through_composite(place);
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

Expr fold_step(Prim prim, const Expr& total, const Expr& term) {
  if (prim == Prim::amax) return max(total, term);
  if (prim == Prim::amin) return min(total, term);
  return prim == Prim::prod ? total * term : total + term;
}

// Whether the node bounds its first operand by a constant beyond any size, as Clip's default is.
bool never_clips(const Node& node, int64_t position) {
  if (node.prim != Prim::minimum && node.prim != Prim::maximum) return false;
  const std::optional<Element> bound = constant_at(origin_of({node.operands[1], position}));
  return bound && std::get<double>(*bound) * (node.prim == Prim::minimum ? 1 : -1) > kFar;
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
  if ((a.is_rounded() || b.is_rounded()) && prim != Prim::add && prim != Prim::sub) return {};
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
    if (place.tensor.dtype() == DType::i64 && folded_count(node, place.position)) {
      const std::optional<Ratio> total = fold_vector(node, place.position);
      return total ? std::optional(total->top) : std::nullopt;
    }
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
    const Node& node = *place.tensor.node;
    std::optional<Ratio> ratio = has_trait(node.prim, trait::elementwise)
                                     ? compute(node, place.position)
                                     : fold_vector(node, place.position);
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
    if (never_clips(node, position)) return a;
    const std::optional<Ratio> b = real({node.operands[1], position});
    return b ? combine_ratios(node.prim, *a, *b) : std::nullopt;
  }

  // Of whole numbers that are not negative, so that no partial result exceeds the last.
  std::optional<Ratio> fold_vector(const Node& node, int64_t position) {
    const std::optional<int64_t> count = folded_count(node, position);
    if (!count) return {};
    Expr total;
    for (int64_t i = 0; i < *count; ++i) {
      const Place place = {node.operands[0], i};
      std::optional<Expr> term;
      if (!is_float(place.tensor.dtype())) {
        term = integer(place);
      } else if (const std::optional<Ratio> ratio = real(place); ratio && ratio->bottom == 1) {
        term = ratio->top;
      }
      if (!term || term->bounds().low < 0) return {};
      total = i == 0 ? *term : fold_step(node.prim, total, *term);
    }
    return Ratio{total};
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

Value hidden(Value x) { return prims::clone(x); }

Value resolved(Value x) {
  if (!is_integer(x.dtype()) || !is_traceable(x.type()) || x.node->known.elements) return x;
  std::optional<Exprs> values = known_integers(x);
  return values ? prims::sizes(x.graph(), x.dtype(), to_ints(x.shape()), *std::move(values)) : x;
}

}  // namespace tensmith::onnx
