#include "codegen/cpu/bodies/interleaved.h"

#include <algorithm>

#include "codegen/cpu/bodies/costs.h"
#include "codegen/cpu/bodies/memory.h"
#include "codegen/cpu/bodies/shuffles.h"
#include "ir/counters.h"
#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

// Fewer runs are copied as fast one element at a time, and more make the body long.
constexpr int64_t kMinRuns = 4;
constexpr int64_t kMaxUnrolledOps = 100;
constexpr int64_t kMinRunLength = 16;

Stage unrolled_from(const Stage& stage, size_t axis) {
  const auto counters = std::span(stage.parallel).subspan(axis);
  Stage unrolled = stage;
  unrolled.parallel.resize(axis);
  unrolled.epilogue.clear();
  for (int64_t run = 0; run < count_of(counters).constant(); ++run) {
    Stage copy = stage;
    substitute_in(copy, point_at(counters, run));
    append_body(unrolled.epilogue, std::move(copy.epilogue));
  }
  return unrolled;
}

class InterleavedBody {
 public:
  InterleavedBody(Frame& frame, const Body& body, const Expr& counter, const Point& point)
      : frame_(frame), body_(body), counter_(counter), point_(point) {}

  Vals emit() {
    const std::vector<AccessGroup> groups = interleaved_groups(body_, counter_, point_.lanes);
    Vals loaded(body_.size());
    Body rest = body_;
    for (const AccessGroup& group : groups) {
      if (is_load(group)) {
        load_group(group, loaded);
      } else {
        for (const AccessGroup::Member& member : group.members) rest[member.op] = placeholder();
      }
    }
    const Vals values = emit_body(frame_, rest, point_, {}, loaded);
    for (const AccessGroup& group : groups) {
      if (!is_load(group)) store_group(group, values);
    }
    return values;
  }

 private:
  static Op placeholder() { return {.value = 0.0}; }

  bool is_load(const AccessGroup& group) const {
    return body_[group.members[0].op].kind == Op::Kind::load;
  }

  // The group's elements for one lane of the point.
  Place run_at(const AccessGroup& group, int64_t lane) const {
    const Op& first = body_[group.members[0].op];
    const int64_t length = group.members.back().offset + 1;
    const Expr lanes = frame_.indices.lane(point_.lanes);
    return {.buffer = first.buffer,
            .dtype = first.dtype,
            .index = substitute(substitute(first.index, point_.counters), {{lanes, lane}}) + lanes,
            .lanes = point_.lanes,
            .mask = length < point_.lanes ? frame_.b.first_lanes(length, point_.lanes) : Val()};
  }

  void load_group(const AccessGroup& group, Vals& loaded) {
    Vals square;
    for (int64_t lane = 0; lane < point_.lanes; ++lane) {
      square.push_back(load(frame_, run_at(group, lane)));
    }
    square = transpose(square);
    for (const AccessGroup::Member& member : group.members) {
      loaded[member.op] = square[member.offset];
    }
  }

  void store_group(const AccessGroup& group, const Vals& values) {
    Vals square;
    for (const AccessGroup::Member& member : group.members) {
      square.push_back(splat(values[body_[member.op].operands[0]], point_.lanes));
    }
    square.resize(point_.lanes, square[0]);
    square = transpose(square);
    for (int64_t lane = 0; lane < point_.lanes; ++lane) {
      store(frame_, run_at(group, lane), square[lane]);
    }
  }

  Frame& frame_;
  const Body& body_;
  const Expr& counter_;
  const Point& point_;
};

}  // namespace

Stage with_interleaving_unrolled(const Stage& stage) {
  if (stage.kind != Stage::Kind::map) return stage;
  const Body loads(stage.epilogue.begin(), stage.epilogue.end() - 1);
  const Op& store = stage.epilogue.back();
  if (store.dtype != DType::f32 || !store.guard.empty()) return stage;
  for (size_t axis = stage.parallel.size(); axis-- > 1;) {
    const Expr runs = count_of(std::span(stage.parallel).subspan(axis));
    if (!runs.is_constant() || runs.constant() * std::ssize(stage.epilogue) > kMaxUnrolledOps)
      break;
    const Expr& along = stage.parallel[axis - 1];
    if (runs.constant() >= kMinRuns && typical(extent_of(along)) >= kMinRunLength &&
        stride_along(store.index, along) == runs && is_contiguous(loads, along) &&
        !is_contiguous(loads, stage.parallel.back())) {
      return unrolled_from(stage, axis);
    }
  }
  return stage;
}

Vals emit_interleaved_body(Frame& frame, const Body& body, const Expr& counter,
                           const Point& point) {
  const bool fits = !point.mask && point.lanes * 4 <= frame.target.vector_bytes;
  return fits ? InterleavedBody(frame, body, counter, point).emit() : emit_body(frame, body, point);
}

}  // namespace tensmith::cpu
