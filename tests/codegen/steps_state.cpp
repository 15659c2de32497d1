// Random writes to parts of a mutated input, in the forms that the front ends give them.
#include "codegen/graph_maker.h"

namespace tensmith::testing {

// Writes to x, or through that many views of it. Each view joins the pool, for others to read.
Tracked GraphMaker::overwritten(const Tracked& x, int64_t views) {
  const auto shown = [&](const Tracked& y) { return pool_.emplace_back(y); };
  shown(x);
  if (x.rank() == 0) return x;
  if (views == 0) {
    const Tracked y = one_in(3) ? exact_operand({x.dtype(), x.shape()}) : scatter(x);
    return y.is_exact() ? shown(small(y)) : x;
  }
  if (one_in(4)) {
    return shown(x.as(prims::reshape(overwritten(reshape(x), views - 1).value, x.shape())));
  }
  if (one_in(4)) {
    const Ints axes = permutation(x.rank());
    Ints back(axes.size());
    for (int64_t axis = 0; axis < x.rank(); ++axis) back[axes[axis]] = axis;
    const Tracked y = overwritten(x.as(prims::transpose(x.value, axes)), views - 1);
    return shown(x.as(prims::transpose(y.value, back)));
  }
  const int64_t axis = below(x.rank());
  const Expr size = x.value.size(axis);
  const Expr start = min(size, symbols_.empty() || one_in(2) ? Expr(below(4)) : symbols_[0]);
  const Expr length = min(size - start, 1 + below(3));
  Tracked part = overwritten(x.as(prims::slice_axis(x.value, axis, start, length)), views - 1);
  if (one_in(6)) part = overwritten(part, 0);
  const Value rest = prims::slice_axis(x.value, axis, start + length, size - start - length);
  return shown(
      x.as(prims::cat({prims::slice_axis(x.value, axis, 0, start), part.value, rest}, axis)));
}

// What is read between the writes may be of any version, and may be used after them.
void GraphMaker::add_cache() {
  const auto slot = static_cast<int>(graph_.body().arguments.size());
  Tracked cache = input({usual_dtype_, random_shape(1 + below(4))});
  pool_ = {cache};
  std::vector<Tracked> reads;
  for (int64_t writes = 1 + below(4); writes > 0; --writes) {
    const Tracked next = overwritten(cache, below(4));
    if (!one_in(3)) pool_ = {next};
    if (!one_in(8)) cache = next;
    reads.push_back(grow(pool_[below(std::ssize(pool_))], 1 + below(3)));
  }
  for (const Tracked& read : reads) add_output(one_in(2) ? read : grow(read, 1));
  add_output(one_in(8) ? successor(cache) : cache, slot);
}

}  // namespace tensmith::testing
