#include "codegen/cpu/bodies/memory.h"

#include <bit>

#include "codegen/cpu/bodies/conversions.h"
#include "codegen/cpu/bodies/shuffles.h"
#include "ir/counters.h"

namespace tensmith::cpu {
namespace {

// An index as a scalar, plus an offset for each lane unless the lanes are neighbours or the same.
struct Pattern {
  enum class Kind : uint8_t { uniform, contiguous, scattered };
  Kind kind;
  Expr first;
  Expr offsets;
};

Pattern pattern_of(Indices& indices, const Place& place) {
  Expr offsets;
  for (const Expr& term : terms_of(place.index)) {
    if (indices.varies(term)) offsets = offsets + term;
  }
  if (offsets == 0) return {Pattern::Kind::uniform, place.index};
  const bool contiguous = offsets == indices.lane(place.lanes);
  return {contiguous ? Pattern::Kind::contiguous : Pattern::Kind::scattered, place.index - offsets,
          offsets};
}

// A guard, as the part that all lanes share and the part that they do not. Either may be absent.
struct Condition {
  Val uniform;
  Val mask;
};

Condition condition_of(Indices& indices, const Place& place) {
  Exprs uniform;
  Exprs varying;
  for (const Expr& term : place.guard) (indices.varies(term) ? varying : uniform).push_back(term);
  return {indices.holds(uniform), indices.holds(varying) & place.mask};
}

// The address of the element where the condition holds, and else that of zeros. The choice is made
// outside the loops that only walk along a short run of memory.
Val address_or_zeros(Frame& frame, const Place& place, const Expr& index, Val condition) {
  if (!condition) return address_of(frame, place.buffer, place.dtype, index);
  Builder& b = frame.b;
  Expr walk;
  for (const Expr& term : terms_of(index)) {
    if (Builder::depth_of(frame.indices.value_of(term)) > Builder::depth_of(condition)) {
      walk = walk + term;
    }
  }
  const int64_t room = 8 * Builder::kZeroBytes / bit_width(place.dtype) - place.lanes;
  if (walk.bounds().low < 0 || walk.bounds().high >= room) walk = 0;
  const Val inside = address_of(frame, place.buffer, place.dtype, index - walk);
  const Val zeros = b.zeros();
  const Val start = b.hoist({inside, condition}, [&] { return select(condition, inside, zeros); });
  return b.advance(start, memory_type(b, place.dtype), frame.indices.value_of(walk));
}

Val lane_addresses(Frame& frame, const Place& place, const Pattern& pattern) {
  return frame.b.advance(address_of(frame, place.buffer, place.dtype, pattern.first),
                         memory_type(frame.b, place.dtype),
                         frame.indices.value_of(pattern.offsets));
}

// A few narrow stores take a tenth of the time of a masked one on some processors.
void store_first(Val address, Val vector, int64_t count) {
  Builder& b = *vector.builder;
  for (int64_t done = 0; done < count;) {
    const auto width = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count - done)));
    b.store(b.advance(address, vector.element_type(), b.integer(done)),
            lanes_of(vector, done, width));
    done += width;
  }
}

// Whether all lanes are accessed, two elements apart.
bool takes_every_second(Indices& indices, const Place& place, const Pattern& pattern) {
  return pattern.kind == Pattern::Kind::scattered && !place.mask && place.guard.empty() &&
         pattern.offsets == indices.lane(place.lanes) * 2;
}

}  // namespace

Val address_of(Frame& frame, int buffer, DType dtype, const Expr& index) {
  Builder& b = frame.b;
  const Val base = frame.pointer_to(buffer);
  const Val count = frame.indices.value_of(index);
  return b.hoist({base, count}, [&] { return b.advance(base, memory_type(b, dtype), count); });
}

Val load(Frame& frame, const Place& place) {
  Builder& b = frame.b;
  const Pattern pattern = pattern_of(frame.indices, place);
  const auto [uniform, mask] = condition_of(frame.indices, place);
  Builder::Access access{.element = memory_type(b, place.dtype),
                         .read_only = frame.is_read_only(place.buffer)};
  if (pattern.kind == Pattern::Kind::uniform) {
    const bool masked = mask && mask.value != place.mask.value;
    const Val wanted = masked ? uniform & any_lane(mask) : uniform;
    const Val value = b.load(address_or_zeros(frame, place, place.index, wanted), access);
    return from_memory(masked ? select(mask, value, value.constant(0)) : value, place.dtype);
  }
  access.lanes = place.lanes;
  if (takes_every_second(frame.indices, place, pattern)) {
    // The two vectors overlap, so that nothing past the last lane is read.
    const auto from = [&](int64_t start) {
      return b.load(address_of(frame, place.buffer, place.dtype, pattern.first + start), access);
    };
    const Val low = from(0);
    const auto source = [&](int64_t lane) { return 2 * lane + (2 * lane < place.lanes ? 0 : 1); };
    return from_memory(shuffle(low, from(place.lanes - 1), source), place.dtype);
  }
  const bool contiguous = pattern.kind == Pattern::Kind::contiguous;
  access.mask = contiguous ? mask : mask & uniform;
  const Val address = contiguous ? address_or_zeros(frame, place, pattern.first, uniform)
                                 : lane_addresses(frame, place, pattern);
  return from_memory(b.load(address, access), place.dtype);
}

void store_pair(Frame& frame, const Place& place, Val even, Val odd) {
  const Pattern pattern = pattern_of(frame.indices, place);
  if (!takes_every_second(frame.indices, place, pattern)) {
    store(frame, place, even);
    Place next = place;
    next.index = place.index + 1;
    return store(frame, next, odd);
  }
  even = splat(to_memory(even, place.dtype), place.lanes);
  odd = splat(to_memory(odd, place.dtype), place.lanes);
  for (const int64_t start : {int64_t{0}, place.lanes}) {
    const Val mixed = shuffle(even, odd, [&](int64_t lane) {
      return (start + lane) / 2 + (start + lane) % 2 * place.lanes;
    });
    frame.b.store(address_of(frame, place.buffer, place.dtype, pattern.first + start), mixed);
  }
}

void store(Frame& frame, const Place& place, Val value) {
  const Pattern pattern = pattern_of(frame.indices, place);
  const auto [uniform, mask] = condition_of(frame.indices, place);
  const Val stored = splat(to_memory(value, place.dtype), place.lanes);
  Val address = pattern.kind == Pattern::Kind::scattered
                    ? lane_addresses(frame, place, pattern)
                    : address_of(frame, place.buffer, place.dtype, pattern.first);
  if (pattern.kind == Pattern::Kind::uniform && place.lanes != 0) {
    address =
        frame.b.advance(address, stored.element_type(), splat(frame.b.integer(0), place.lanes));
  }
  const bool splits = address.lanes() == 0 && !frame.target.has_masked_memory;
  const std::optional<int64_t> count = splits ? known_lanes(mask) : std::nullopt;
  frame.b.when(uniform, [&] {
    count ? store_first(address, stored, *count) : frame.b.store(address, stored, mask);
  });
}

}  // namespace tensmith::cpu
