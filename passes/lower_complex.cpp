#include "passes/lower_complex.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/graph_queries.h"
#include "ir/lists.h"
#include "ir/pairs.h"
#include "ir/rewrite.h"
#include "passes/analysis/axes.h"

namespace tensmith {
namespace {

constexpr int64_t kProductCycles = 8;  // the latency of one complex multiplication

bool has_complex(const Values& values) {
  return std::ranges::any_of(values, [](Value value) { return is_complex(value.dtype()); });
}

// What stands for one value: itself if it is real, or else its real and imaginary parts.
using Planes = Values;

Value plane_of(Value pairs, int64_t plane) {
  return prims::reshape(prims::slice_axis(pairs, pairs.rank() - 1, plane, 1),
                        part(pairs.shape(), 0, pairs.rank() - 1));
}

Planes split_pairs(Value pairs) { return {plane_of(pairs, 0), plane_of(pairs, 1)}; }

// The pairs that these planes were split from, if they were. They need not be put together again.
std::optional<Value> source_of(const Planes& z) {
  Value source = z[0];
  if (source.node->prim == Prim::reshape) source = source.node->operands[0];
  if (source.node->prim != Prim::slice) return std::nullopt;
  source = source.node->operands[0];
  if (source.shape() != joined(z[0].shape(), {2}) || split_pairs(source) != z) return std::nullopt;
  return source;
}

Value in_memory(const Planes& z) {
  if (z.size() == 1) return z[0];
  if (const std::optional<Value> source = source_of(z)) return *source;
  const Shape column = joined(z[0].shape(), {1});
  return prims::cat({prims::reshape(z[0], column), prims::reshape(z[1], column)}, z[0].rank());
}

Planes from_memory(Value stored, DType dtype) {
  return is_complex(dtype) ? split_pairs(stored) : Planes{stored};
}

Value binary(Prim prim, Value a, Value b) { return prims::apply(prim, {a, b}); }

Value choose(Value condition, Value then, Value otherwise) {
  return prims::apply(Prim::where, {condition, then, otherwise});
}

// For any `times` that is bilinear.
Planes multiply(const Planes& a, const Planes& b, absl::FunctionRef<Value(Value, Value)> times) {
  const Values terms = {times(a[0], b[0]), times(a[1], b[1]), times(a[0], b[1]), times(a[1], b[0])};
  return {binary(Prim::sub, terms[0], terms[1]), binary(Prim::add, terms[2], terms[3])};
}

// Smith's method, which scales by the divisor's larger part where the plain formula would square
// it.
Planes divide(const Planes& a, const Planes& b) {
  const Value zero = prims::full_like(b[0], 0.0);
  const Value real_leads =
      binary(Prim::le, prims::apply(Prim::abs, {b[1]}), prims::apply(Prim::abs, {b[0]}));
  const Value larger = choose(real_leads, b[0], b[1]);
  const Value smaller = choose(real_leads, b[1], b[0]);
  const Value by_zero = binary(Prim::eq, larger, zero);
  const Value vanishes = binary(Prim::bitwise_and, by_zero, real_leads);
  const Value ratio = choose(vanishes, zero, binary(Prim::div, smaller, larger));
  const Value scale =
      choose(vanishes, zero, binary(Prim::add, larger, binary(Prim::mul, smaller, ratio)));
  const Value first = choose(real_leads, a[0], a[1]);
  const Value second = choose(real_leads, a[1], a[0]);
  const Value cross = binary(Prim::mul, first, ratio);
  const Value real = binary(Prim::add, first, binary(Prim::mul, second, ratio));
  const Value imaginary =
      choose(real_leads, binary(Prim::sub, second, cross), binary(Prim::sub, cross, second));
  return {binary(Prim::div, real, scale), binary(Prim::div, imaginary, scale)};
}

Planes compare(Prim prim, const Planes& a, const Planes& b) {
  const Values answers = {binary(prim, a[0], b[0]), binary(prim, a[1], b[1])};
  return {prims::apply(prim == Prim::eq ? Prim::bitwise_and : Prim::bitwise_or, answers)};
}

Planes convert(const Planes& x, DType dtype) {
  if (dtype == DType::boolean) return compare(Prim::ne, x, Planes(2, prims::full_like(x[0], 0.0)));
  const Value real = prims::convert(x[0], real_type(dtype));
  if (!is_complex(dtype)) return {real};
  return {real, x.size() == 1 ? prims::full_like(real, 0.0) : prims::convert(x[1], real.dtype())};
}

// A product does not separate into one for each plane, so a routine takes it.
Planes multiply_along(const Node& node, const Planes& z) {
  const bool running = node.prim == Prim::cumprod;
  const Ints axes = running ? Ints{node.attributes.integer("axis")} : node.attributes.ints("axes");
  const int64_t rank = z[0].rank();
  const auto kept = static_cast<size_t>(rank) - axes.size();
  Ints order = identity_axes(rank);
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(axes, axis) != 0; });
  order = joined(joined(order, axes), {rank});
  const Value moved = prims::transpose(in_memory(z), order);
  const Expr rows = product(part(moved.shape(), 0, kept));
  const Expr length = product(part(moved.shape(), kept, rank));
  const RoutineCall call = {.name = concat("complex_product_", to_string(moved.dtype())),
                            .integers = {length, running ? 1 : 0},
                            .tasks = rows,
                            .cycles = rows * length * kProductCycles};
  const Value products =
      prims::routine(call, {moved}, {running ? moved.type() : as_pairs(node.types[0])})[0];
  if (!running) return split_pairs(products);
  return split_pairs(prims::transpose(products, inverse(order)));
}

// The same view of pairs, which keeps them whole for a routine or an output.
std::optional<Value> view_of_pairs(const Node& node, Value pairs) {
  const Attributes& attributes = node.attributes;
  const Shape shape = as_pairs(node.types[0]).shape;
  switch (node.prim) {
    case Prim::reshape:
      return prims::reshape(pairs, shape);
    case Prim::transpose:
      return prims::transpose(pairs, joined(attributes.ints("axes"), {pairs.rank() - 1}));
    case Prim::slice:
      return prims::slice(pairs, joined(attributes.exprs("starts"), {0}),
                          joined(attributes.ints("steps"), {1}), shape);
    case Prim::clone:
      return prims::clone(pairs);
    default:
      return std::nullopt;
  }
}

// Whether the node puts a complex value's two parts side by side, as `view_as_real` does.
std::optional<Value> paired_value(const Node& node) {
  if (node.prim != Prim::cat || node.operands.size() != 2) return std::nullopt;
  Values parts = node.operands;
  for (Value& column : parts) {
    if (column.node->prim != Prim::reshape) return std::nullopt;
    column = column.node->operands[0];
  }
  if (parts[0].node->prim != Prim::real || parts[1].node->prim != Prim::imag) return std::nullopt;
  const Value z = parts[0].node->operands[0];
  const bool pairs = parts[1].node->operands[0] == z && node.types[0] == as_pairs(z.type()) &&
                     node.attributes.integer("axis") == z.rank();
  return pairs ? std::optional(z) : std::nullopt;
}

std::vector<Type> plane_types(const Values& values) {
  std::vector<Type> types;
  for (Value value : values) {
    types.insert(types.end(), is_complex(value.dtype()) ? 2 : 1,
                 {real_type(value.dtype()), value.shape()});
  }
  return types;
}

class ComplexLowering {
 public:
  explicit ComplexLowering(Graph& graph) : graph_(graph) {}

  void lower(const Graph& source) {
    const Region& body = source.body();
    for (Value argument : body.arguments) {
      Input input = source.signature().inputs[argument.index];
      input.holds_pairs |= is_complex(argument.dtype());
      graph_.add_input(std::move(input), as_pairs(argument.type()));
    }
    define_from_memory(body.arguments, graph_.body().arguments);
    for (const Node* node : body.nodes) lower(*node);
    for (size_t i = 0; i < body.results.size(); ++i) {
      Output output = source.signature().outputs[i];
      output.holds_pairs |= is_complex(body.results[i].dtype());
      graph_.set_origin(body.results[i].node->origin);
      graph_.add_output(std::move(output), in_memory(planes_.at(body.results[i])));
    }
  }

 private:
  Values all_planes(const Values& values) const {
    Values planes;
    for (Value value : values) planes = joined(std::move(planes), planes_.at(value));
    return planes;
  }

  void define(const Values& values, const Values& planes) {
    size_t next = 0;
    for (Value value : values) {
      const size_t end = next + (is_complex(value.dtype()) ? 2 : 1);
      planes_[value] = part(planes, std::exchange(next, end), end);
    }
  }

  void define_from_memory(const Values& values, const Values& stored) {
    for (size_t i = 0; i < values.size(); ++i) {
      planes_[values[i]] = from_memory(stored[i], values[i].dtype());
    }
  }

  void lower(const Node& node) {
    graph_.set_origin(node.origin);
    if (node.prim == Prim::routine) {
      lower_routine(node);
    } else if (const std::optional<Value> z = paired_value(node)) {
      planes_[node.result()] = {in_memory(planes_.at(*z))};
    } else if (node.regions.empty() && has_complex(joined(node.operands, node.results()))) {
      planes_[node.result()] = lower_primitive(node);
    } else {
      copy(node);
    }
  }

  // Control flow passes on both planes of a value.
  void copy(const Node& node) {
    std::vector<Region> regions;
    for (const Region& region : node.regions) {
      const auto fill = [&](const Values& arguments) {
        define(region.arguments, arguments);
        for (const Node* inner : region.nodes) lower(*inner);
        return all_planes(region.results);
      };
      regions.push_back(
          graph_.build_region(plane_types(region.arguments), fill, scope_of_copy(node)));
    }
    Attributes attributes = node.attributes;
    if (node.prim == Prim::scan) {
      const Values carried = part(node.operands, 0, attributes.integer("carried"));
      attributes.set("carried", Expr(std::ssize(all_planes(carried))));
    }
    graph_.set_origin(node.origin);
    define(node.results(), graph_.emit(node.prim, all_planes(node.operands), std::move(attributes),
                                       std::move(regions)));
  }

  void lower_routine(const Node& node) {
    Values operands;
    for (Value operand : node.operands) operands.push_back(in_memory(planes_.at(operand)));
    std::vector<Type> types = node.types;
    for (Type& type : types) type = as_pairs(std::move(type));
    define_from_memory(node.results(),
                       prims::routine(RoutineCall::of(node.attributes), operands, types));
  }

  Planes lower_primitive(const Node& node) {
    const auto operand = [&](size_t i) -> const Planes& { return planes_.at(node.operands[i]); };
    Attributes attributes = node.attributes;
    switch (node.prim) {
      case Prim::literal:
        return split_pairs(prims::literal(graph_, as_pairs(attributes.data("data"))));
      case Prim::parameter:
        attributes.set("pairs", Expr(1));
        return split_pairs(graph_.emit(node.prim, {}, attributes)[0]);
      case Prim::real:
        return {operand(0)[0]};
      case Prim::imag:
        return {operand(0)[1]};
      case Prim::complex:
        return all_planes(node.operands);
      case Prim::convert:
        return convert(operand(0), node.types[0].dtype);
      case Prim::eq:
      case Prim::ne:
        return compare(node.prim, operand(0), operand(1));
      case Prim::div:
        return divide(operand(0), operand(1));
      case Prim::matmul:
      case Prim::convolution:
        attributes.set("accumulator", real_type(attributes.dtype("accumulator")));
        [[fallthrough]];
      case Prim::mul:
        return multiply(operand(0), operand(1), [&](Value a, Value b) {
          return graph_.emit(node.prim, {a, b}, attributes)[0];
        });
      case Prim::prod:
      case Prim::cumprod:
        return multiply_along(node, operand(0));
      default:
        return lower_linear(node);
    }
  }

  // Each plane of the result comes from the same plane of the complex operands.
  Planes lower_linear(const Node& node) {
    if (node.operands.size() == 1) {
      const std::optional<Value> pairs = source_of(planes_.at(node.operands[0]));
      if (const auto view = pairs ? view_of_pairs(node, *pairs) : std::nullopt) {
        return split_pairs(*view);
      }
    }
    Values real;
    Values imaginary;
    for (Value operand : node.operands) {
      real.push_back(planes_.at(operand).front());
      imaginary.push_back(planes_.at(operand).back());
    }
    return {graph_.emit(node.prim, real, node.attributes)[0],
            graph_.emit(node.prim, imaginary, node.attributes)[0]};
  }

  Graph& graph_;
  absl::flat_hash_map<Value, Planes> planes_;
};

}  // namespace

bool holds_complex(const Graph& graph) { return holds_dtype(graph.body(), is_complex); }

Graph lower_complex(const Graph& graph) {
  Graph result;
  result.reserve_symbols_of(graph);
  ComplexLowering(result).lower(graph);
  return remove_dead_code(result);
}

}  // namespace tensmith
