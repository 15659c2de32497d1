// Greedy non-maximum suppression. A task is a row of boxes.
// Buffers: boxes [rows, count, 4], the best first; the threshold; how many boxes of each row take
// part; the most that a row keeps; whether each box is kept, as booleans.
// Integers: the count; the bytes of a number. Scratch: five numbers for each box.
#include "runtime/routines/routine.h"

namespace tensmith::runtime {
namespace {

// A box is compared with this many kept ones at a time, in vectors, before the search may stop.
constexpr int64_t kBoxesAtOnce = 64;

template <class Real>
void suppress_boxes(const RoutineArguments& call, int64_t row) {
#pragma clang fp contract(off)  // the rounding of each product decides at the threshold
  const int64_t count = call.integers[0];
  const Real* box = call.buffer<Real>(0) + (row * count * 4);
  const Real threshold = *call.buffer<Real>(1);
  const int64_t candidates = call.buffer<int64_t>(2)[row];
  const int64_t limit = *call.buffer<int64_t>(3);
  auto* is_kept = call.buffer<uint8_t>(4) + (row * count);
  Real* lefts = static_cast<Real*>(call.scratch);
  Real* tops = lefts + count;
  Real* rights = tops + count;
  Real* bottoms = rights + count;
  Real* areas = bottoms + count;
  const auto larger = [](Real a, Real b) { return a < b ? b : a; };
  const auto smaller = [](Real a, Real b) { return b < a ? b : a; };

  __builtin_memset(is_kept, 0, count);
  int64_t kept = 0;
  for (int64_t i = 0; i < candidates && kept < limit; ++i, box += 4) {
    const Real area = (box[2] - box[0]) * (box[3] - box[1]);
    int overlaps = 0;
    for (int64_t begin = 0; begin < kept && overlaps == 0; begin += kBoxesAtOnce) {
      const int64_t end = begin + kBoxesAtOnce < kept ? begin + kBoxesAtOnce : kept;
      for (int64_t k = begin; k < end; ++k) {
        const Real width = larger(0, smaller(rights[k], box[2]) - larger(lefts[k], box[0]));
        const Real height = larger(0, smaller(bottoms[k], box[3]) - larger(tops[k], box[1]));
        const Real shared = width * height;
        overlaps += shared / (areas[k] + area - shared) > threshold ? 1 : 0;
      }
    }
    if (overlaps != 0) continue;
    is_kept[i] = 1;
    lefts[kept] = box[0];
    tops[kept] = box[1];
    rights[kept] = box[2];
    bottoms[kept] = box[3];
    areas[kept++] = area;
  }
}

}  // namespace

TENSMITH_ROUTINE(nms) {
  for (int64_t row = call.begin; row < call.end; ++row) {
    if (call.integers[1] == sizeof(double)) {
      suppress_boxes<double>(call, row);
    } else {
      suppress_boxes<float>(call, row);
    }
  }
}

}  // namespace tensmith::runtime
