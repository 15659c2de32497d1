#include "codegen/cpu/bodies/shuffles.h"

#include <mlir/Dialect/Vector/IR/VectorOps.h>

#include <numeric>

#include "codegen/cpu/bodies/elementwise.h"

namespace tensmith::cpu {

Val lanes_of(Val vector, int64_t first, int64_t count) {
  std::vector<int64_t> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return vector.builder->make<mlir::vector::ShuffleOp>(vector.value, vector.value, lanes);
}

Val with_lane_bits(Val vector, int64_t bits) {
  Builder& b = *vector.builder;
  const int64_t lanes = vector.lanes() * vector.element_type().getIntOrFloatBitWidth() / bits;
  const auto type = mlir::VectorType::get({lanes}, b.ops().getIntegerType(bits));
  return b.make<mlir::vector::BitCastOp>(type, vector.value);
}

Val shuffle(Val first, Val second, absl::FunctionRef<int64_t(int64_t)> source) {
  std::vector<int64_t> lanes(first.lanes());
  for (int64_t lane = 0; lane < first.lanes(); ++lane) lanes[lane] = source(lane);
  return first.builder->make<mlir::vector::ShuffleOp>(first.value, second.value, lanes);
}

Val fold_lanes(Prim combiner, DType dtype, Val vector) {
  Builder& b = *vector.builder;
  const auto lane = [&](int64_t number) {
    return b.make<mlir::vector::ExtractOp>(vector.value, number);
  };
  for (int64_t half = vector.lanes() / 2; half > 1; half /= 2) {
    vector = apply(combiner, dtype, {lanes_of(vector, 0, half), lanes_of(vector, half, half)});
  }
  return apply(combiner, dtype, {lane(0), lane(1)});
}

// Each round swaps one bit of the row number with the same bit of the lane number.
Vals transpose(Vals rows) {
  Builder& b = *rows[0].builder;
  const int64_t lanes = std::ssize(rows);
  for (int64_t bit = lanes / 2; bit > 0; bit /= 2) {
    std::vector<int64_t> low;
    std::vector<int64_t> high;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      low.push_back((lane & bit) == 0 ? lane : lanes + lane - bit);
      high.push_back(low.back() + bit);
    }
    for (int64_t row = 0; row < lanes; ++row) {
      if ((row & bit) != 0) continue;
      const mlir::Value first = rows[row].value;
      const mlir::Value second = rows[row + bit].value;
      rows[row] = b.make<mlir::vector::ShuffleOp>(first, second, low);
      rows[row + bit] = b.make<mlir::vector::ShuffleOp>(first, second, high);
    }
  }
  return rows;
}

}  // namespace tensmith::cpu
