// What threads do together: barriers, shuffles and votes.
#include <algorithm>

#include "cuda/machine/instructions.h"

namespace tensmith::stand_in {
namespace {

// The last operand, for whose lanes the instruction waits.
Register await_members(Decoder& decoder) {
  decoder.take_one({"sync"});
  const Register members = decoder.read(decoder.operand_count() - 1, Type::b32);
  decoder.await(Gate::named_lanes, members);
  return members;
}

// `d` or `d|p`.
void assign_pair(Decoder& decoder, Register value, Register truth) {
  if (decoder.operand(0).kind != Operand::Kind::list) return decoder.assign(0, value, Type::b32);
  decoder.assign(decoder.items(0, 2)[0], value, Type::b32);
  decoder.assign(decoder.items(0, 2)[1], truth, Type::pred);
}

enum class Shuffle : uint8_t { up, down, butterfly, indexed };

// What comes from a lane that takes no part is undefined, and here is poison.
template <Shuffle kMode>
void shuffle(const Instruction& step, Warp& warp) {
  const Lanes<uint32_t>&values = warp.row(step.rows[2]), &members = warp.row(step.rows[5]);
  const Lanes<uint32_t>&operands = warp.row(step.rows[3]), &limits = warp.row(step.rows[4]);
  Lanes<uint32_t> results;
  Mask in_range = 0;
  for (int lane = 0; lane < int{kLanes}; ++lane) {
    const int b = operands[lane] % kLanes, segment = limits[lane] >> 8 & (kLanes - 1);
    const int first = lane & segment, bound = first | (limits[lane] % kLanes & ~segment);
    const int wanted = kMode == Shuffle::up          ? lane - b
                       : kMode == Shuffle::down      ? lane + b
                       : kMode == Shuffle::butterfly ? lane ^ b
                                                     : first | (b & ~segment);
    const bool is_in_range = kMode == Shuffle::up ? wanted >= bound : wanted <= bound;
    const int from = is_in_range ? wanted : lane;
    results[lane] = values[from] | (((members[lane] & warp.active) >> from & 1) - 1);
    in_range |= kLaneBits[lane] & -Mask{is_in_range};
  }
  warp.write(step.rows[0], results);
  warp.write_predicate(step.rows[1], in_range);
}

void decode_shuffle(Decoder& decoder) {
  constexpr std::array kRuns{shuffle<Shuffle::up>, shuffle<Shuffle::down>,
                             shuffle<Shuffle::butterfly>, shuffle<Shuffle::indexed>};
  const Register members = await_members(decoder);
  const Type type = decoder.take_type();
  const Register value = decoder.temporary(Width::narrow),
                 in_range = decoder.temporary(Width::predicate);
  decoder.emit(kRuns[decoder.take_one({"up", "down", "bfly", "idx"})], {value, in_range},
               {decoder.read(1, type), decoder.read(2, type), decoder.read(3, type), members});
  assign_pair(decoder, value, in_range);
}

// The lanes of a mask that are running.
void present(const Instruction& step, Warp& warp) {
  Lanes<Mask> masks = warp.row(step.rows[1]);
  for (Mask& mask : masks) mask &= warp.active;
  warp.write(step.rows[0], masks);
}

void ballot(const Instruction& step, Warp& warp) {
  Lanes<Mask> masks = warp.row(step.rows[2]);
  for (Mask& mask : masks) mask &= warp.predicate(step.rows[1]);
  warp.write(step.rows[0], masks);
}

Register await_voters(Decoder& decoder) {
  return decoder.compute(present, Width::narrow, {await_members(decoder)});
}

void decode_vote(Decoder& decoder) {
  const Register voters = await_voters(decoder);
  const Register ayes =
      decoder.compute(ballot, Width::narrow, {decoder.read(1, Type::pred), voters});
  const Type type = decoder.take_type();
  if (decoder.take("ballot")) return decoder.assign(0, ayes, type);
  const std::array runs{lanewise([](Mask yes, Mask all) { return yes == all; }),
                        lanewise([](Mask yes, Mask) { return yes != 0; }),
                        lanewise([](Mask yes, Mask all) { return yes == 0 || yes == all; })};
  decoder.assign(0,
                 decoder.compute(runs[decoder.take_one({"all", "any", "uni"})], Width::predicate,
                                 {ayes, voters}),
                 type);
}

template <class T>
void match(const Instruction& step, Warp& warp) {
  const Lanes<T>& values = warp.row<T>(step.rows[1]);
  Lanes<Mask> masks = warp.row(step.rows[2]);
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    masks[lane] &= lanes_where([&](uint32_t other) { return values[other] == values[lane]; });
  }
  warp.write(step.rows[0], masks);
}

void decode_match(Decoder& decoder) {
  const Register voters = await_voters(decoder);
  const Type type = decoder.take_type();
  const Run run = bytes_of(type) == 8 ? match<uint64_t> : match<uint32_t>;
  const Register alike = decoder.compute(run, Width::narrow, {decoder.read(1, type), voters});
  if (decoder.take_one({"any", "all"}) == 0) return decoder.assign(0, alike, Type::b32);
  const Register agree = apply(decoder, [](Mask a, Mask all) { return a == all; }, alike, voters);
  assign_pair(decoder,
              apply(decoder, [](Mask a, bool all) { return all ? a : 0; }, alike, agree), agree);
}

template <class T>
void reduce(const Instruction& step, Warp& warp) {
  const Source<T> values(warp, step.rows[1]);
  Lanes<uint32_t> results{};
  for_each_lane(warp.active, [&](uint32_t lane) {
    T total = values[lane];
    for_each_lane(warp.row(step.rows[2])[lane] & ~kLaneBits[lane], [&](uint32_t other) {
      const T value = values[other];
      const std::array<T, 6> ways{T(uint32_t(total) + value),
                                  std::min(total, value),
                                  std::max(total, value),
                                  total & value,
                                  total | value,
                                  total ^ value};
      total = ways[step.details.number];
    });
    results[lane] = total;
  });
  warp.write(step.rows[0], results);
}

void decode_reduction(Decoder& decoder) {
  const Register voters = await_voters(decoder);
  const Type type = decoder.take_type();
  if (is_float(type)) decoder.reject();
  const Register total = decoder.temporary(Width::narrow);
  decoder.emit(is_signed(type) ? reduce<int32_t> : reduce<uint32_t>, {total},
               {decoder.read(1, type), voters},
               {.number = int32_t(decoder.take_one({"add", "min", "max", "and", "or", "xor"}))});
  decoder.assign(0, total, type);
}

void decode_active_mask(Decoder& decoder) {
  decoder.assign(0, decoder.compute(present, Width::narrow, {decoder.constant(kAllLanes)}),
                 decoder.take_type());
}

void synchronize_lanes(const Instruction& step, Warp& warp) {
  const Lanes<Mask>& members = warp.row(step.rows[0]);
  SharedHistory& history = warp.launch->shared_history;
  const Mask with_all = lanes_where([&](uint32_t lane) { return members[lane] == kAllLanes; });
  if ((warp.active & ~with_all) == 0) return history.synchronize_warp(warp.index);
  history.synchronize_lanes(warp.index, warp.active, members);
}

void cast_votes(const Instruction& step, Warp& warp) {
  warp.launch->open_tally.voters += std::popcount(warp.active);
  warp.launch->open_tally.ayes += std::popcount(warp.active & warp.predicate(step.rows[0]));
}

void count_votes(const Instruction& step, Warp& warp) {
  Lanes<uint32_t> ayes;
  const Tally tally = warp.launch->closed_tally;
  ayes.fill(tally.ayes);
  if (step.details.number == 0) return warp.write(step.rows[0], ayes);
  const bool holds = step.details.number == 1 ? tally.ayes == tally.voters : tally.ayes != 0;
  warp.write_predicate(step.rows[0], holds ? kAllLanes : 0);
}

void decode_barrier(Decoder& decoder) {
  if (decoder.take("warp")) return decoder.emit(synchronize_lanes, {}, {await_members(decoder)});
  decoder.take("cta");
  decoder.take("aligned");
  const bool reduces = decoder.take_one({"sync", "red"}) == 1;
  if (decoder.operand_count() != (reduces ? 3 : 1))
    decoder.reject("unknown instruction: a barrier of part of a block");
  if (!reduces) return decoder.await(Gate::whole_block);
  decoder.emit(cast_votes, {}, {decoder.read(2, Type::pred)});
  decoder.await(Gate::whole_block);
  const Type type = decoder.take_type();
  const Register result = decoder.temporary(width_of(type));
  decoder.emit(count_votes, {result}, {},
               {.number = int32_t(decoder.take_one({"popc", "and", "or"}))});
  decoder.assign(0, result, type);
}

void trap(const Instruction& step, Warp& warp) {
  warp.fail(Violation::Kind::trap, step.line, first_lane(warp.active), "the thread trapped");
}

}  // namespace

void add_collectives(Opcodes& opcodes) {
  opcodes.insert({{"shfl", decode_shuffle},
                  {"vote", decode_vote},
                  {"match", decode_match},
                  {"redux", decode_reduction},
                  {"activemask", decode_active_mask},
                  {"bar", decode_barrier},
                  {"barrier", decode_barrier}});
  opcodes["trap"] = [](Decoder& decoder) { decoder.emit(trap, {}, {}); };
}

}  // namespace tensmith::stand_in
