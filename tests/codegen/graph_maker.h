// Grows a random graph step by step. A step takes a value and gives a new one, or its operand when
// it does not apply. graph_maker.cpp lists the steps; the steps_*.cpp files define them.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "codegen/random_case.h"
#include "codegen/tracked.h"
#include "ir/builder.h"

namespace tensmith::testing {

class GraphMaker {
 public:
  GraphMaker(uint64_t seed, int64_t element_limit);
  RandomCase make();

 private:
  // Chance
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  bool one_in(int64_t count) { return below(count) == 0; }
  template <class Item>
  Item one_of(std::initializer_list<Item> items) {
    return items.begin()[below(std::ssize(items))];
  }
  Ints permutation(int64_t rank);
  DType random_dtype();
  Expr random_size(int64_t room);
  Shape random_shape(int64_t rank);
  Shape activation_shape();

  // Over the calls that will be made.
  Bounds range(const Expr& size) const;
  int64_t count(const Shape& shape) const;  // as if no axis were empty
  int64_t room(const Shape& shape) const;   // the factor by which a tensor may still grow

  // Operands
  TensorData random_data(DType dtype, const Ints& sizes);
  Tracked input(const Type& type);
  Tracked stored(const Type& type);
  Tracked source(const Type& type, bool is_weight = false);
  Tracked stretched_source(const Type& type);
  Tracked operand(const Type& type);
  Tracked exact_operand(const Type& type);
  Tracked condition(const Shape& shape);
  Value size_tensor(const Expr& size, const Shape& shape);
  Value index_tensor(const Shape& shape, const Expr& limit);
  Tracked small(const Tracked& x);
  Tracked as_type(Tracked x, DType dtype);
  Tracked as_number(const Tracked& x);
  Tracked as_float(const Tracked& x);

  Tracked grow(Tracked x, int64_t steps);
  void add_output(const Tracked& x, std::optional<int> updates_input = {});
  void add_update(const Tracked& x);

  // steps_arithmetic.cpp
  Tracked unary(const Tracked& x);
  Tracked smooth(const Tracked& given);
  Tracked binary(const Tracked& x);
  Tracked choice(const Tracked& x);
  Tracked cast(const Tracked& x);
  Tracked affine(const Tracked& given);
  Tracked reduced(Prim prim, const Tracked& x, const Ints& axes);
  Ints reduction_axes(int64_t rank);
  Tracked reduction(const Tracked& given);
  Tracked centered(const Tracked& given);
  Tracked running_sum(const Tracked& given);
  Tracked softmax(const Tracked& given);
  Tracked layer_norm(const Tracked& given);
  Tracked pooling(const Tracked& given);
  Tracked chain(const Tracked& given);

  // steps_movement.cpp
  Tracked reshape(const Tracked& x);
  Tracked transpose(const Tracked& x);
  Tracked broadcast(const Tracked& x);
  Tracked slice(const Tracked& x);
  Tracked window(const Tracked& x);
  Tracked clone(const Tracked& x);
  Tracked pad(const Tracked& x);
  Tracked cat(const Tracked& x);
  Tracked roll(const Tracked& x);
  Values indices_into(const Shape& target);
  Tracked gather(const Tracked& x);
  Tracked scatter(const Tracked& x);

  // steps_products.cpp
  Tracked matrix_like(const Tracked& x);
  Tracked product(const Tracked& a, const Tracked& b);
  Tracked matmul(const Tracked& given);
  Tracked projections(const Tracked& given);
  Tracked attention(const Tracked& given);
  Tracked image_like(const Tracked& given);
  Tracked convolution(const Tracked& given);

  // steps_control.cpp
  Tracked successor(const Tracked& x);
  Values in_region(const Values& arguments, absl::FunctionRef<Values()> fill);
  Tracked branch(const Tracked& given);
  Tracked loop(const Tracked& given);
  Tracked scan(const Tracked& given);
  Tracked selection(const Tracked& x);

  // steps_state.cpp
  Tracked overwritten(const Tracked& x, int64_t views);
  void add_cache();

  static constexpr double kSmall = 4;  // the magnitude of sources, and of what `small` gives
  static constexpr size_t kCalls = 3;

  std::mt19937_64 random_;
  bool is_network_;  // mostly products, of the sizes that fill register tiles
  int64_t element_limit_;
  RandomCase case_;
  Graph& graph_ = case_.graph;
  DType usual_dtype_ = DType::f32;
  Exprs symbols_;
  std::vector<Substitution> sizes_{kCalls};  // the symbols' values in each call
  std::vector<Tracked> pool_;                // the values in scope
  int depth_ = 0;                            // of regions
};

}  // namespace tensmith::testing
