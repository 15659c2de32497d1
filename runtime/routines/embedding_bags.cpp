// Folds rows of a table, a bag to a task. Bags differ in length, which no loop nest expresses.
// Operands: the table; the indices, all valid; where each bag starts, and where the last ends; and
// maybe a weight for each index. The result has a row for each bag.
// Integers: the width of a row; the index that is skipped; whether the numbers are doubles; whether
// there are weights.
#include "runtime/routines/routine.h"

namespace tensmith::runtime {
namespace {

// Rows are asked for this many indices early, since each is likely to miss the cache.
constexpr int64_t kRowsAhead = 8;
constexpr int64_t kLineBytes = 64;

// Calls `visit(position, index, row)` for each index of the bag that is not skipped.
template <class Real, class Visitor>
void visit_bag(const RoutineArguments& call, int64_t bag, Visitor visit) {
  const int64_t width = call.integers[0];
  const Real* table = call.buffer<Real>(0);
  const int64_t* indices = call.buffer<int64_t>(1);
  const int64_t* bounds = call.buffer<int64_t>(2);
  for (int64_t i = bounds[bag]; i < bounds[bag + 1]; ++i) {
    if (i + kRowsAhead < bounds[call.end]) {
      const Real* coming = table + indices[i + kRowsAhead] * width;
      for (int64_t k = 0; k < width; k += kLineBytes / sizeof(Real)) __builtin_prefetch(coming + k);
    }
    if (indices[i] != call.integers[1]) visit(i, indices[i], table + indices[i] * width);
  }
}

template <class Real>
void sum_bags(const RoutineArguments& call) {
  const int64_t width = call.integers[0];
  const Real* weights = call.integers[3] != 0 ? call.buffer<Real>(3) : nullptr;
  for (int64_t bag = call.begin; bag < call.end; ++bag) {
    Real* __restrict sums = call.buffer<Real>(weights != nullptr ? 4 : 3) + bag * width;
    for (int64_t k = 0; k < width; ++k) sums[k] = 0;
    visit_bag<Real>(call, bag, [&](int64_t position, int64_t /*index*/, const Real* row) {
      const Real weight = weights != nullptr ? weights[position] : 1;
      for (int64_t k = 0; k < width; ++k) sums[k] += weight * row[k];
    });
  }
}

template <class Real>
void locate_bag_maxima(const RoutineArguments& call) {
  const int64_t width = call.integers[0];
  Real* __restrict peaks = static_cast<Real*>(call.scratch);
  for (int64_t bag = call.begin; bag < call.end; ++bag) {
    int64_t* __restrict winners = call.buffer<int64_t>(3) + bag * width;
    for (int64_t k = 0; k < width; ++k) winners[k] = 0;
    bool is_first = true;
    visit_bag<Real>(call, bag, [&](int64_t /*position*/, int64_t index, const Real* row) {
      for (int64_t k = 0; is_first && k < width; ++k) {
        peaks[k] = row[k];
        winners[k] = index;
      }
      is_first = false;
      for (int64_t k = 0; k < width; ++k) {
        const int64_t wins = row[k] > peaks[k] ? -1 : 0;
        winners[k] ^= (winners[k] ^ index) & wins;
        peaks[k] = row[k] > peaks[k] ? row[k] : peaks[k];
      }
    });
  }
}

}  // namespace

TENSMITH_ROUTINE(bag_sums) { (call.integers[2] != 0 ? sum_bags<double> : sum_bags<float>)(call); }

// Gives the index of the first maximum of each column, or 0 for an empty bag. NaN wins only where
// it comes first. Scratch: one row.
TENSMITH_ROUTINE(bag_maxima) {
  (call.integers[2] != 0 ? locate_bag_maxima<double> : locate_bag_maxima<float>)(call);
}

}  // namespace tensmith::runtime
