#include "ir/builder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ir/lists.h"
#include "ir/rewrite.h"

namespace tensmith::prims {
namespace {

Graph& graph_of(std::string_view what, const Values& operands) {
  if (operands.empty()) fail(what, " needs at least one tensor");
  return operands[0].graph();
}

Value emit_one(Prim prim, Values operands, Attributes attributes = {}) {
  Graph& graph = graph_of(name_of(prim), operands);
  return graph.emit(prim, std::move(operands), std::move(attributes))[0];
}

void require_axis(const Shape& shape, int64_t axis) {
  if (axis < 0 || axis >= std::ssize(shape)) {
    fail("the shape ", to_string(shape), " has no axis ", axis);
  }
}

}  // namespace

Value constant(Graph& graph, DType dtype, Element value) {
  if (is_complex(dtype)) return full(graph, {dtype, {}}, value);
  Element converted = convert_element(value, dtype);
  Attribute attribute = is_float(dtype) ? Attribute(std::get<double>(converted))
                                        : Attribute(Expr(std::get<int64_t>(converted)));
  return graph.emit(Prim::constant, {}, {{"dtype", dtype}, {"value", attribute}})[0];
}

Value full(Graph& graph, const Type& type, Element value) {
  if (is_complex(type.dtype)) {
    const Value real = full(graph, {real_type(type.dtype), type.shape}, value);
    return apply(Prim::complex, {real, full_like(real, 0.0)});
  }
  return broadcast(reshape(constant(graph, type.dtype, value), Shape(type.rank(), 1)), type.shape);
}

Value full_like(Value x, Element value) { return full(x.graph(), x.type(), value); }

Value literal(Graph& graph, TensorData data) {
  return graph.emit(Prim::literal, {}, {{"data", std::move(data)}})[0];
}

Value parameter(Graph& graph, std::string name, TensorData data) {
  return graph.emit(Prim::parameter, {}, {{"name", std::move(name)}, {"data", std::move(data)}})[0];
}

Value sizes(Graph& graph, DType dtype, const Ints& shape, Exprs values) {
  return graph.emit(
      Prim::sizes, {},
      {{"dtype", dtype}, {"shape", to_exprs(shape)}, {"values", std::move(values)}})[0];
}

Value iota(Graph& graph, Expr size) {
  return graph.emit(Prim::iota, {}, {{"size", std::move(size)}})[0];
}

Value positions(Graph& graph, const Shape& shape, int64_t axis) {
  require_axis(shape, axis);
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  return broadcast(reshape(iota(graph, shape[axis]), std::move(line)), shape);
}

Value apply(Prim prim, Values operands) {
  if (!has_trait(prim, trait::elementwise)) bug(name_of(prim), " is not elementwise");
  return emit_one(prim, std::move(operands));
}

Value convert(Value x, DType dtype) { return emit_one(Prim::convert, {x}, {{"dtype", dtype}}); }

Value bitcast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : emit_one(Prim::bitcast, {x}, {{"dtype", dtype}});
}

Value reshape(Value x, Shape shape) {
  return emit_one(Prim::reshape, {x}, {{"shape", std::move(shape)}});
}

Value transpose(Value x, const Ints& axes) {
  return emit_one(Prim::transpose, {x}, {{"axes", to_exprs(axes)}});
}

Value broadcast(Value x, Shape shape) {
  return emit_one(Prim::broadcast, {x}, {{"shape", std::move(shape)}});
}

Value slice(Value x, Exprs starts, const Ints& steps, Shape shape) {
  return emit_one(
      Prim::slice, {x},
      {{"starts", std::move(starts)}, {"steps", to_exprs(steps)}, {"shape", std::move(shape)}});
}

Value slice_axis(Value x, int64_t axis, Expr start, Expr size, int64_t step) {
  require_axis(x.shape(), axis);
  Exprs starts(x.rank(), 0);
  Ints steps(x.rank(), 1);
  Shape shape = x.shape();
  starts[axis] = std::move(start);
  steps[axis] = step;
  shape[axis] = std::move(size);
  return slice(x, std::move(starts), steps, std::move(shape));
}

Value window(Value x, const Ints& axes, Shape shape, const Ints& strides, const Ints& dilations) {
  return emit_one(Prim::window, {x},
                  {{"axes", to_exprs(axes)},
                   {"shape", std::move(shape)},
                   {"strides", to_exprs(strides)},
                   {"dilations", to_exprs(dilations)}});
}

Value clone(Value x) { return emit_one(Prim::clone, {x}); }

Value pad(Value x, Value fill, Exprs low, Exprs high) {
  return emit_one(Prim::pad, {x, fill}, {{"low", std::move(low)}, {"high", std::move(high)}});
}

Value cat(Values parts, int64_t axis) {
  return emit_one(Prim::cat, std::move(parts), {{"axis", Expr(axis)}});
}

Value gather(Value x, const Values& indices) {
  return emit_one(Prim::gather, joined({x}, indices));
}

Value scatter(Value base, Value updates, const Values& indices, Combine combine) {
  constexpr std::array kNames = {"replace", "add", "mul", "maximum", "minimum"};
  return emit_one(Prim::scatter, joined({base, updates}, indices),
                  {{"combine", std::string(kNames.at(static_cast<size_t>(combine)))}});
}

Value reduce(Prim prim, Value x, Ints axes) {
  if (!has_trait(prim, trait::reduction)) bug(name_of(prim), " is not a reduction");
  std::ranges::sort(axes);
  return emit_one(prim, {x}, {{"axes", to_exprs(axes)}});
}

Value cumsum(Value x, int64_t axis) { return running(Prim::cumsum, x, axis); }

Value running(Prim prim, Value x, int64_t axis) {
  return emit_one(prim, {x}, {{"axis", Expr(axis)}});
}

Values routine(const RoutineCall& call, const Values& operands, const std::vector<Type>& results) {
  Attributes attributes = {{"name", call.name},
                           {"integers", call.integers},
                           {"tasks", call.tasks},
                           {"scratch", call.scratch},
                           {"cycles", call.cycles}};
  for (size_t i = 0; i < results.size(); ++i) {
    attributes.set(concat("dtype", i), results[i].dtype);
    attributes.set(concat("shape", i), results[i].shape);
  }
  return graph_of("routine", operands).emit(Prim::routine, operands, std::move(attributes));
}

Value hold(Value x) { return emit_one(Prim::hold, {x}, {{"kept", Expr(0)}}); }

Value hold_after(Value handle, Expr kept, Value x) {
  return emit_one(Prim::hold, {x, handle}, {{"kept", std::move(kept)}});
}

Value fetch(Value handle, const Type& type) {
  return emit_one(Prim::fetch, {handle}, {{"dtype", type.dtype}, {"shape", type.shape}});
}

Value matmul(Value a, Value b) { return emit_one(Prim::matmul, {a, b}); }

Value convolution(Value x, Value weight, const ConvolutionGeometry& geometry) {
  return emit_one(Prim::convolution, {x, weight},
                  {{"strides", to_exprs(geometry.strides)},
                   {"dilations", to_exprs(geometry.dilations)},
                   {"low", geometry.low},
                   {"high", geometry.high}});
}

Expr bind(Value scalar, Bounds bounds) {
  Graph& graph = scalar.graph();
  if (scalar.type().element_count() != 1 || is_inexact(scalar.dtype())) {
    fail("a size must be one integer, but got ", to_string(scalar.type()));
  }
  if (std::optional<Exprs> known = symbolic_values(scalar)) {
    Expr value = known->front();
    if (value.bounds().low < bounds.low) {
      check(graph, 1 - is_less(value, bounds.low),
            concat(to_string(value), " must be at least ", bounds.low));
    }
    if (value.bounds().high > bounds.high) {
      check(graph, 1 - is_less(bounds.high, value),
            concat(to_string(value), " must be at most ", bounds.high));
    }
    return value;
  }
  scalar = convert(reshape(scalar, {}), DType::i64);
  if (std::optional<Expr> symbol = graph.bound_symbol(scalar, bounds)) return *symbol;
  if (bounds.low == bounds.high) {
    // A symbol with one possible value is a constant, which nothing can bind.
    check(graph, is_equal(bind(scalar, {}), bounds.low), concat("a size must be ", bounds.low));
    return bounds.low;
  }
  Expr symbol = graph.fresh_symbol(bounds);
  graph.emit(Prim::bind, {scalar}, {{"symbol", symbol}});
  return symbol;
}

void check(Graph& graph, const Expr& condition, std::string message) {
  if (condition == 0 && !graph.in_region()) fail(message);
  graph.emit(Prim::check, {}, {{"condition", condition}, {"message", std::move(message)}});
}

Values cond(Value predicate, absl::FunctionRef<Values()> then,
            absl::FunctionRef<Values()> otherwise) {
  Graph& graph = predicate.graph();
  std::vector<Region> regions;
  regions.push_back(graph.build_region({}, [&](const Values&) { return then(); }));
  regions.push_back(graph.build_region({}, [&](const Values&) { return otherwise(); }));
  return graph.emit(Prim::cond, {predicate}, {}, std::move(regions));
}

Values while_loop(const Values& initial, absl::FunctionRef<Value(const Values&)> proceed,
                  Body step) {
  Graph& graph = graph_of("a loop", initial);
  std::vector<Region> regions;
  regions.push_back(graph.build_region(
      types_of(initial), [&](const Values& carried) { return Values{proceed(carried)}; },
      Graph::Scope::loop));
  regions.push_back(graph.build_region(types_of(initial), step, Graph::Scope::loop));
  const auto draws = [&](const Region& region) { return region.arguments.size() > initial.size(); };
  if (std::ranges::none_of(regions, draws)) {
    return graph.emit(Prim::while_loop, initial, {}, std::move(regions));
  }

  // The loop also carries its iteration.
  const Values counted = joined(initial, {constant(graph, DType::i64, int64_t{0})});
  for (Region& region : regions) {
    region = graph.build_region(types_of(counted), [&](Values carried) {
      const Value iteration = carried.back();
      carried.resize(region.arguments.size());
      Values results = inline_region(graph, region, carried);
      if (&region == &regions.back()) {
        results.push_back(apply(Prim::add, {iteration, full_like(iteration, int64_t{1})}));
      }
      return results;
    });
  }
  Values results = graph.emit(Prim::while_loop, counted, {}, std::move(regions));
  results.pop_back();
  return results;
}

Values scan(Graph& graph, Expr length, const Values& initial, const Values& stacked, Body step) {
  std::vector<Type> arguments = types_of(initial);
  for (Value value : stacked) {
    require_axis(value.shape(), 0);
    arguments.push_back({value.dtype(), Shape(value.shape().begin() + 1, value.shape().end())});
  }
  Values operands = joined(initial, stacked);
  Region body = graph.build_region(arguments, step, Graph::Scope::loop);
  if (body.arguments.size() > operands.size()) operands.push_back(iota(graph, length));
  return graph.emit(Prim::scan, std::move(operands),
                    {{"carried", Expr(std::ssize(initial))}, {"length", std::move(length)}},
                    {std::move(body)});
}

Values composite(std::string name, const Values& operands, Attributes attributes,
                 Body decomposition) {
  Graph& graph = graph_of(name, operands);
  attributes.set("name", std::move(name));
  return graph.emit(
      Prim::composite, operands, std::move(attributes),
      {graph.build_region(types_of(operands), decomposition, Graph::Scope::isolated)});
}

}  // namespace tensmith::prims
