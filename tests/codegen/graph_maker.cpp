#include "codegen/graph_maker.h"

#include <array>
#include <cmath>

#include "ir/element.h"
#include "ir/error.h"

namespace tensmith::testing {
namespace {

// A step whose result is less certain than this is dropped, as a fault could hide in it.
constexpr double kMaxError = 0.02;
constexpr double kMaxMagnitude = 1 << 22;
constexpr int64_t kMaxRank = 6;
constexpr int64_t kLongestAxis = 2500;

}  // namespace

GraphMaker::GraphMaker(uint64_t seed, int64_t element_limit)
    : random_(seed),
      is_network_(one_in(3)),
      element_limit_(element_limit /
                     (is_network_ ? one_of({1, 2, 8}) : one_of({1, 4, 16, 16, 64}))) {
  case_.calls.resize(kCalls);
}

RandomCase GraphMaker::make() {
  if (one_in(is_network_ ? 10 : 4)) usual_dtype_ = random_dtype();
  for (int64_t left = one_of({0, 0, 1, 1, 2}); left > 0; --left) {
    const int64_t low = one_of({0, 1, 1, 2});
    const int64_t longest = std::clamp<int64_t>(element_limit_ / 8, 3, kLongestAxis);
    const int64_t high = low + one_of<int64_t>({1, 3, 6, 11, 20, 41, 70, longest, longest});
    const Expr symbol =
        Expr::symbol(concat("n", left), one_in(2) ? Bounds{low, high} : Bounds{.low = low});
    symbols_.push_back(symbol);
    for (Substitution& sizes : sizes_) {
      sizes[symbol] = one_of({low, high, low + 1, low + below(high - low), high - below(2)});
    }
    input({DType::u8, {symbol}});
  }
  std::vector<Tracked> ends;
  for (int64_t chains = is_network_ ? 1 : one_of({1, 1, 2, 3}); chains > 0; --chains) {
    if (is_network_) {
      pool_.push_back(input({usual_dtype_, activation_shape()}));
      if (pool_[0].rank() == 4) pool_[0] = small(convolution(pool_[0]));
    } else if (pool_.empty() || one_in(4)) {
      const Type type{usual_dtype_, random_shape(one_of({0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5}))};
      pool_.push_back(one_in(8) ? source(type) : input(type));
    }
    ends.push_back(grow(pool_[below(std::ssize(pool_))], 1 + below(7)));
  }
  for (const Tracked& end : ends) add_output(end);
  while (one_in(3)) add_output(pool_[below(std::ssize(pool_))]);
  if (one_in(6)) add_update(ends.back());
  if (one_in(3)) add_cache();
  return std::move(case_);
}

Tracked GraphMaker::grow(Tracked x, int64_t steps) {
  using Maker = GraphMaker;
  struct Step {
    Tracked (Maker::*take)(const Tracked&);
    int weight;
    int weight_in_network;
    int64_t least_rank;
  };
  // clang-format off
  static constexpr auto kSteps = std::to_array<Step>({
      {&Maker::unary, 3, 2, 0},         {&Maker::smooth, 2, 2, 0},
      {&Maker::binary, 9, 3, 0},        {&Maker::choice, 3, 0, 0},
      {&Maker::cast, 3, 0, 0},          {&Maker::affine, 3, 2, 1},
      {&Maker::reduction, 5, 1, 1},     {&Maker::centered, 4, 0, 1},
      {&Maker::running_sum, 2, 0, 1},   {&Maker::softmax, 2, 1, 1},
      {&Maker::layer_norm, 2, 1, 1},    {&Maker::pooling, 2, 1, 1},
      {&Maker::reshape, 7, 1, 0},       {&Maker::transpose, 6, 1, 2},
      {&Maker::broadcast, 2, 0, 0},     {&Maker::slice, 4, 0, 1},
      {&Maker::window, 1, 0, 1},        {&Maker::clone, 1, 0, 0},
      {&Maker::pad, 3, 1, 1},           {&Maker::cat, 3, 1, 1},
      {&Maker::roll, 2, 0, 1},          {&Maker::gather, 3, 0, 1},
      {&Maker::scatter, 3, 0, 1},       {&Maker::matmul, 7, 6, 0},
      {&Maker::projections, 1, 2, 0},   {&Maker::attention, 1, 3, 0},
      {&Maker::convolution, 7, 9, 0},   {&Maker::branch, 1, 0, 0},
      {&Maker::loop, 1, 0, 0},          {&Maker::scan, 1, 0, 1},
      {&Maker::selection, 1, 0, 1},     {&Maker::chain, 1, 0, 1},
  });
  // clang-format on
  constexpr int kHeaviest = 9;
  while (steps > 0) {
    const Step& step = kSteps[below(kSteps.size())];
    const int weight = is_network_ ? step.weight_in_network : step.weight;
    if (below(kHeaviest) >= weight || x.rank() < step.least_rank) continue;
    --steps;
    const auto in_scope = std::ssize(pool_);
    const Tracked next = (this->*step.take)(x);
    if (next.error > kMaxError || next.magnitude > kMaxMagnitude || next.rank() > kMaxRank ||
        count(next.shape()) > std::max(2 * element_limit_, count(x.shape()))) {
      pool_.resize(in_scope);
      continue;
    }
    x = next;
    pool_.push_back(x);
  }
  return x;
}

// Both the interpreter and the code under test may be off by the error.
void GraphMaker::add_output(const Tracked& x, std::optional<int> updates_input) {
  graph_.add_output({concat("y", case_.tolerances.size()), updates_input}, x.value);
  case_.tolerances.push_back(2 * x.error);
}

// Updates an input in place, or a state, whose old value is an output too.
void GraphMaker::add_update(const Tracked& x) {
  const Values& arguments = graph_.body().arguments;
  auto slot = static_cast<int>(below(std::ssize(arguments) + 1));
  if (slot == std::ssize(arguments)) {
    const Type type = x.value.type();
    if (!type.is_static()) return;
    const TensorData initial = random_data(type.dtype, to_ints(type.shape));
    graph_.add_input({"state", initial}, type);
    for (Tensors& call : case_.calls) call.push_back(initial);
  }
  const Tracked old{arguments[slot], kSmall};
  if (one_in(2)) add_output(old);
  add_output(successor(old), slot);
}

Ints GraphMaker::permutation(int64_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  for (int64_t i = rank - 1; i > 0; --i) std::swap(axes[i], axes[below(i + 1)]);
  return axes;
}

DType GraphMaker::random_dtype() {
  return static_cast<DType>(below(static_cast<int>(DType::f64) + 1));
}

Expr GraphMaker::random_size(int64_t room) {
  if (one_in(80)) return 0;
  if (!symbols_.empty() && one_in(3)) {
    const Expr symbol = symbols_[below(std::ssize(symbols_))];
    const Expr size = one_in(5) ? (symbol * (1 + below(4))) + below(2) : symbol;
    if (range(size).high <= room) return size;
  }
  if (is_network_ && room >= 16 && !one_in(4)) {
    return one_in(2) ? 16 * (1 + below(std::min<int64_t>(room / 16, 12)))
                     : 1 + below(std::min<int64_t>(room, 200));
  }
  const int64_t size = one_of({1 + below(4), 1 + below(9), 1 + below(9), 1 + below(40),
                               8 * (1 + below(8)), (int64_t{16} << below(5)) - 1 + below(3),
                               1 + below(std::min<int64_t>(room, kLongestAxis))});
  return size <= room ? size : 1 + below(room);
}

Shape GraphMaker::random_shape(int64_t rank) {
  Shape shape(rank, 1);
  int64_t left = rank;
  for (int64_t axis : permutation(rank)) {
    shape[axis] = random_size(std::max<int64_t>(room(shape) >> --left, 1));
  }
  return shape;
}

// Images with channels last, or rows of features.
Shape GraphMaker::activation_shape() {
  const bool image = one_in(2);
  const int64_t features = image ? one_of({3, 16, 20, 32, 48, 64, 96, 128, 144})
                                 : one_of({16, 32, 64, 64, 100, 192, 515, 1030, 2048});
  Shape shape = {std::min(features, element_limit_)};
  for (int left = image ? 2 : 1 + static_cast<int>(below(2)); left > 0; --left) {
    const auto most = static_cast<int64_t>(std::pow(room(shape), 1.0 / left));
    shape.insert(shape.begin(), random_size(std::max<int64_t>(most, 1)));
  }
  if (image || one_in(3))
    shape.insert(shape.begin(), random_size(std::min<int64_t>(room(shape), 8)));
  return shape;
}

Bounds GraphMaker::range(const Expr& size) const {
  Bounds all = substitute(size, sizes_[0]).bounds();
  for (const Substitution& sizes : sizes_) {
    const Bounds bounds = substitute(size, sizes).bounds();
    all = {std::min(all.low, bounds.low), std::max(all.high, bounds.high)};
  }
  return all;
}

int64_t GraphMaker::count(const Shape& shape) const {
  int64_t elements = 1;
  for (const Expr& size : shape) elements *= std::max<int64_t>(range(size).high, 1);
  return elements;
}

int64_t GraphMaker::room(const Shape& shape) const {
  return std::max<int64_t>(element_limit_ / count(shape), 1);
}

TensorData GraphMaker::random_data(DType dtype, const Ints& sizes) {
  std::vector<Element> elements(TensorData{.sizes = sizes}.element_count());
  const bool any_bits = is_integer(dtype) && one_in(3);
  for (Element& element : elements) {
    const int64_t number = any_bits ? static_cast<int64_t>(random_()) : below(9) - 4;
    element = convert_element(dtype == DType::boolean ? number & 1 : number, dtype);
  }
  return TensorData::of(dtype, sizes, elements);
}

// It is stretched along the axes whose sizes depend on data.
Tracked GraphMaker::input(const Type& type) {
  Type given = type;
  for (Expr& size : given.shape) {
    const auto is_known = [&](const Expr& symbol) { return sizes_[0].contains(symbol); };
    if (!std::ranges::all_of(symbols_of(size), is_known)) size = 1;
  }
  for (size_t call = 0; call < kCalls; ++call) {
    Ints sizes;
    for (const Expr& size : given.shape) sizes.push_back(substitute(size, sizes_[call]).constant());
    case_.calls[call].push_back(random_data(type.dtype, sizes));
  }
  const Value x = graph_.add_input({concat("x", case_.calls[0].size() - 1)}, given);
  return {prims::broadcast(x, type.shape), kSmall};
}

// It is stretched along the dynamic axes.
Tracked GraphMaker::stored(const Type& type) {
  Ints sizes;
  for (const Expr& size : type.shape) sizes.push_back(size.is_constant() ? size.constant() : 1);
  const TensorData data = random_data(type.dtype, sizes);
  const Value x = one_in(4) ? prims::literal(graph_, data)
                            : prims::parameter(graph_, concat("p", graph_.node_count()), data);
  return {prims::broadcast(x, type.shape), kSmall};
}

// A new tensor, at times seen through a view.
Tracked GraphMaker::source(const Type& type, bool is_weight) {
  Type viewed = type;
  if (type.rank() > 1 && one_in(4)) {
    const Ints axes = permutation(type.rank());
    for (int64_t i = 0; i < type.rank(); ++i) viewed.shape[axes[i]] = type.shape[i];
    const Tracked x = source(viewed, is_weight);
    return x.as(prims::transpose(x.value, axes));
  }
  if (type.rank() > 0 && one_in(10)) {
    const int64_t axis = below(type.rank());
    const int64_t step = 1 + below(2);
    viewed.shape[axis] = (type.shape[axis] * step) + 2;
    const Tracked x = source(viewed, is_weight);
    return x.as(prims::slice_axis(x.value, axis, below(3), type.shape[axis], step));
  }
  return one_in(4) == is_weight ? input(type) : stored(type);
}

Tracked GraphMaker::stretched_source(const Type& type) {
  Type narrow = type;
  for (Expr& size : narrow.shape) {
    if (one_in(2)) size = 1;
  }
  const Tracked x = source(narrow, one_in(2));
  return x.as(prims::broadcast(x.value, type.shape));
}

// An earlier value if one can be made to fit, or else a new one.
Tracked GraphMaker::operand(const Type& type) {
  std::vector<Tracked> fitting;
  for (const Tracked& x : pool_) {
    const auto stretches = [](const Expr& from, const Expr& to) { return from == 1 || from == to; };
    if (std::ranges::equal(x.shape(), type.shape, stretches) ||
        x.value.type().element_count() == type.element_count()) {
      fitting.push_back(x);
    }
  }
  if (below(std::ssize(fitting) + 2) >= 2) {
    const Tracked x = as_type(fitting[below(std::ssize(fitting))], type.dtype);
    return x.as(x.value.type().element_count() == type.element_count()
                    ? prims::reshape(x.value, type.shape)
                    : prims::broadcast(x.value, type.shape));
  }
  if (one_in(5)) return {prims::full(graph_, type, below(7) - 3), kSmall};
  if (type.rank() > 0 && one_in(8)) {
    return as_type({prims::positions(graph_, type.shape, below(type.rank()))}, type.dtype);
  }
  return one_in(2) ? source(type) : stretched_source(type);
}

Tracked GraphMaker::exact_operand(const Type& type) {
  const Tracked x = operand(type);
  return x.is_exact() ? x : source(type);
}

Tracked GraphMaker::condition(const Shape& shape) {
  if (one_in(4)) return operand({DType::boolean, shape});
  const Prim comparison = one_of({Prim::eq, Prim::ne, Prim::lt, Prim::lt, Prim::le});
  if (!shape.empty() && one_in(4)) {
    const Tracked first{prims::positions(graph_, shape, below(std::ssize(shape)))};
    const Tracked second{prims::positions(graph_, shape, below(std::ssize(shape)))};
    return apply(comparison, first, one_in(2) ? second : splat(first, below(6)));
  }
  const Type type{one_in(4) ? random_dtype() : usual_dtype_, shape};
  const Tracked first = exact_operand(type);
  return apply(comparison, first, exact_operand(type));
}

Value GraphMaker::size_tensor(const Expr& size, const Shape& shape) {
  return prims::broadcast(prims::sizes(graph_, DType::i64, Ints(shape.size(), 1), {size}), shape);
}

// Indices in [0, limit), read from data or computed from positions.
Value GraphMaker::index_tensor(const Shape& shape, const Expr& limit) {
  Tracked index;
  if (!shape.empty() && one_in(4)) {
    index = {prims::positions(graph_, shape, below(std::ssize(shape)))};
    index = apply(one_of({Prim::add, Prim::mul, Prim::div}), index, splat(index, 1 + below(3)));
  } else {
    index = convert(operand({DType::u16, shape}), DType::i64);
  }
  if (one_in(5)) return apply(Prim::minimum, index, {size_tensor(limit - 1, shape)}).value;
  return apply(Prim::fmod, index, {size_tensor(limit, shape)}).value;
}

// Brings a float back to the magnitude of a source.
Tracked GraphMaker::small(const Tracked& x) {
  if (!is_float(x.dtype()) || x.magnitude <= kSmall) return x;
  const auto with = [&](Prim prim, Value value, double number) {
    return prims::apply(prim, {value, prims::full(graph_, {x.dtype(), x.shape()}, number)});
  };
  if (!x.is_exact() || one_in(3)) {
    return {with(Prim::minimum, with(Prim::maximum, x.value, -kSmall), kSmall), kSmall, x.error};
  }
  if (one_in(8)) return {with(Prim::fmod, x.value, kSmall + 1), kSmall};
  const Value turns = prims::apply(Prim::round, {with(Prim::mul, x.value, 0.5 / kSmall)});
  return {prims::apply(Prim::sub, {x.value, with(Prim::mul, turns, 2 * kSmall)}), kSmall};
}

Tracked GraphMaker::as_type(Tracked x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (!is_float(dtype) && !x.is_exact()) return source({dtype, x.shape()});
  if (is_integer(x.dtype()) && is_float(dtype)) {
    return {convert(apply(Prim::fmod, x, splat(x, 5)), dtype).value, kSmall};
  }
  constexpr double kLargestHalf = 65504;
  if (dtype == DType::f16 && x.magnitude > kLargestHalf) x = small(x);
  return convert(x, dtype);
}

Tracked GraphMaker::as_number(const Tracked& x) {
  return x.dtype() == DType::boolean ? convert(x, one_of({DType::f32, DType::i64, DType::u8})) : x;
}

Tracked GraphMaker::as_float(const Tracked& x) {
  return is_float(x.dtype()) ? x : as_type(x, DType::f32);
}

}  // namespace tensmith::testing
