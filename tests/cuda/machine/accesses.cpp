// Loads, stores, atomics, fences and asynchronous copies.
#include <algorithm>
#include <cstring>

#include "cuda/machine/floats.h"
#include "cuda/machine/instructions.h"
#include "cuda/machine/locate.h"

namespace tensmith::stand_in {
namespace {

// The active lanes, in an order that varies, since a GPU promises none.
template <class Visit>
void in_turns(const Warp& warp, Visit visit) {
  const Mask active = warp.active;
  for (uint32_t turn = 0, scramble = warp.scramble; turn < kLanes; ++turn) {
    if ((active >> (turn ^ scramble) & 1) != 0) visit(turn ^ scramble);
  }
}

template <class T, int kCount>
void load(const Instruction& step, Warp& warp) {
  Places places;
  const Use use = step.details.read_only ? Use::cached_read : Use::read;
  locate(step, warp, {step.rows[kCount], step.details, warp.active, sizeof(T) * kCount, use},
         places);
  std::array<T, kLanes * kCount> elements;
  const auto fetch = [&](size_t bytes) {
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      std::memcpy(&elements[lane * kCount], places[lane], bytes);
    }
  };
  if (step.details.unused_bytes == 0) {
    fetch(sizeof(T) * kCount);
  } else {
    elements.fill(0);
    fetch(sizeof(T) * (kCount - 1));
  }
  std::array<Lanes<Word<T>>, kCount> values;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    for (size_t index = 0; index < kCount; ++index)
      values[index][lane] = to_word(elements[lane * kCount + index]);
  }
  for (int index = 0; index < kCount; ++index) warp.write(step.rows[index], values[index]);
}

template <class T, int kCount>
void store(const Instruction& step, Warp& warp) {
  Places places;
  locate(step, warp, {step.rows[0], step.details, warp.active, sizeof(T) * kCount, Use::write},
         places);
  std::array<T, kLanes * kCount> elements;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    for (size_t index = 0; index < kCount; ++index)
      elements[lane * kCount + index] = warp.row<Word<T>>(step.rows[index + 1])[lane];
  }
  in_turns(warp, [&](uint32_t lane) {
    std::memcpy(places[lane], &elements[lane * kCount], sizeof(T) * kCount);
  });
}

Space take_space(Decoder& decoder) {
  constexpr std::array kSpaces{Space::global, Space::constant,  Space::shared,    Space::shared,
                               Space::local,  Space::parameter, Space::parameter, Space::parameter};
  const std::optional<size_t> index =
      decoder.take_any({"global", "const", "shared", "shared::cta", "local", "param",
                        "param::entry", "param::func"});
  return index ? kSpaces[*index] : Space::generic;
}

void ignore_order_and_caches(Decoder& decoder) {
  decoder.take_any({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  decoder.take_any({"cta", "gpu", "gl", "sys"});
  decoder.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  decoder.ignore_those_with("L1::");
  decoder.ignore_those_with("L2::");
}

struct Transfer {
  explicit Transfer(Decoder& decoder)
      : details{.space = take_space(decoder), .read_only = decoder.take("nc")},
        type(decoder.take_type()),
        count(decoder.take("v2")   ? 2
              : decoder.take("v4") ? 4
                                   : 1) {
    if (bytes_of(type) * count > 16) decoder.reject();
    ignore_order_and_caches(decoder);
  }

  template <class T>
  Run run_of(bool loads) const {
    using U = std::make_unsigned_t<T>;
    if (count == 1) return loads ? load<T, 1> : store<U, 1>;
    if (count == 2) return loads ? load<T, 2> : store<U, 2>;
    return loads ? load<T, 4> : store<U, 4>;
  }

  Run run(bool loads) const {
    switch (bytes_of(type)) {
      case 1:
        return is_signed(type) ? run_of<int8_t>(loads) : run_of<uint8_t>(loads);
      case 2:
        return is_signed(type) ? run_of<int16_t>(loads) : run_of<uint16_t>(loads);
      case 4:
        return run_of<uint32_t>(loads);
      default:
        return run_of<uint64_t>(loads);
    }
  }

  Details details;
  Type type;
  size_t count;
};

void decode_load(Decoder& decoder) {
  Transfer transfer(decoder);
  const Register base = decoder.read_address(1, transfer.details);
  // NVRTC widens three aligned elements to four, which stay within one page.
  if (transfer.details.space == Space::global && transfer.count == 4 &&
      decoder.is_unused(decoder.items(0, 4)[3])) {
    transfer.details.unused_bytes = bytes_of(transfer.type);
  }
  decoder.emit_to_first(transfer.run(true), transfer.count, transfer.type, {base},
                        transfer.details);
}

void decode_store(Decoder& decoder) {
  Transfer transfer(decoder);
  std::vector sources{decoder.read_address(0, transfer.details)};
  for (const Operand& item : decoder.items(1, transfer.count))
    sources.push_back(decoder.read(item, transfer.type));
  decoder.emit(transfer.run(false), {}, sources, transfer.details);
}

enum class Atomic : uint8_t {
  add,
  least,
  greatest,
  exchange,
  compare,
  bit_and,
  bit_or,
  bit_xor,
  increment,
  decrement
};

template <class T>
T updated(Atomic operation, T old, T a, T b) {
  if constexpr (std::is_same_v<T, float>) {
    return flushed(flushed(old) + flushed(a));
  } else if constexpr (std::is_same_v<T, double>) {
    return old + a;
  } else {
    switch (operation) {
      case Atomic::add:
        return T(Word<T>(old) + Word<T>(a));
      case Atomic::least:
        return std::min(old, a);
      case Atomic::greatest:
        return std::max(old, a);
      case Atomic::exchange:
        return a;
      case Atomic::compare:
        return old == a ? b : old;
      case Atomic::bit_and:
        return old & a;
      case Atomic::bit_or:
        return old | a;
      case Atomic::bit_xor:
        return old ^ a;
      case Atomic::increment:
        return old >= a ? 0 : old + 1;
      case Atomic::decrement:
        return old == 0 || old > a ? a : old - 1;
    }
    return old;
  }
}

template <class T>
void atomic(const Instruction& step, Warp& warp) {
  Places places;
  locate(step, warp, {step.rows[1], step.details, warp.active, sizeof(T), Use::atomic}, places);
  const auto operation = Atomic(warp.row(step.rows[2])[0]);
  const Source<T> a(warp, step.rows[3]), b(warp, step.rows[4]);
  Lanes<Word<T>> olds{};
  in_turns(warp, [&](uint32_t lane) {
    T value;
    std::memcpy(&value, places[lane], sizeof(T));
    olds[lane] = to_word(value);
    value = updated(operation, value, a[lane], b[lane]);
    std::memcpy(places[lane], &value, sizeof(T));
  });
  warp.write(step.rows[0], olds);
}

// atom has a result and red has none.
template <size_t kResults>
void decode_atomic(Decoder& decoder) {
  Details details{.space = take_space(decoder)};
  ignore_order_and_caches(decoder);
  const auto operation = Atomic(
      decoder.take_one({"add", "min", "max", "exch", "cas", "and", "or", "xor", "inc", "dec"}));
  const Type type = decoder.take_type();
  if (is_float(type) && operation != Atomic::add) decoder.reject();
  const auto run_for = []<class T>(T) -> Run { return atomic<T>; };
  const Run run =
      is_float(type) ? with_float(decoder, type, run_for) : with_integer(decoder, type, run_for);
  const Register base = decoder.read_address(kResults, details);
  const Register a = decoder.read(kResults + 1, type);
  const Register b = operation == Atomic::compare ? decoder.read(kResults + 2, type) : a;
  const Register old = decoder.temporary(width_of(type));
  decoder.emit(run, {old}, {base, decoder.constant(uint32_t(operation)), a, b}, details);
  if (kResults != 0) decoder.assign(0, old, type);
}

// The bytes move at once, but any use of them before the wait is a race, so nothing can tell.
template <uint32_t kBytes>
void start_copy(const Instruction& step, Warp& warp) {
  const Lanes<uint32_t>& sizes = warp.row(step.rows[2]);
  const auto lanes_with = [&](auto test) {
    return warp.active & lanes_where([&](uint32_t lane) { return test(sizes[lane]); });
  };
  const Mask whole = lanes_with([](uint32_t size) { return size == kBytes; });
  const Mask partial = lanes_with([](uint32_t size) { return size != 0 && size != kBytes; });
  const SharedAccess to =
      locate_shared(step, warp, {step.rows[0], step.details, warp.active, kBytes, Use::copy});
  warp.copies.push_back({to, warp.committed_groups});
  std::byte* shared = warp.launch->shared.data();
  for_each_lane(warp.active & ~whole,
                [&](uint32_t lane) { std::memset(shared + to.offsets[lane], 0, kBytes); });

  Details global{
      .number = int32_t(warp.row(step.rows[3])[0]), .space = Space::global, .wide_address = true};
  Places from;
  if (whole != 0) locate(step, warp, {step.rows[1], global, whole, kBytes, Use::read}, from);
  for_each_lane(whole,
                [&](uint32_t lane) { std::memcpy(shared + to.offsets[lane], from[lane], kBytes); });
  for_each_lane(partial, [&](uint32_t lane) {
    const uint64_t address = warp.row<uint64_t>(step.rows[1])[lane] + global.number;
    if (address % kBytes != 0)
      warp.fail(Violation::Kind::misaligned_address, step.line, lane, "the source is misaligned");
    const std::byte* bytes = warp.launch->memory.find(address, sizes[lane]);
    if (bytes == nullptr || sizes[lane] > kBytes) {
      warp.fail(Violation::Kind::illegal_address, step.line, lane,
                "the source of " + std::to_string(sizes[lane]) +
                    " bytes is out of bounds, or larger than the copy");
    }
    std::memcpy(shared + to.offsets[lane], bytes, sizes[lane]);
  });
}

void commit_copies(const Instruction&, Warp& warp) {
  for (uint32_t lane = 0; lane < kLanes; ++lane)
    warp.committed_groups[lane] += has_lane(warp.active, lane);
}

void await_copies(const Instruction& step, Warp& warp) {
  const uint32_t pending = step.details.number;
  for (Copy& copy : warp.copies) {
    const Mask done = copy.access.lanes & warp.active & lanes_where([&](uint32_t lane) {
                        return warp.committed_groups[lane] - copy.groups[lane] > pending;
                      });
    if (done != 0) warp.launch->shared_history.land(copy.access, done);
    copy.access.lanes &= ~done;
  }
  std::erase_if(warp.copies, [](const Copy& copy) { return copy.access.lanes == 0; });
}

void decode_copy(Decoder& decoder) {
  if (!decoder.take("async")) decoder.reject();
  if (decoder.take("commit_group")) return decoder.emit(commit_copies, {}, {});
  if (decoder.take("wait_group")) {
    return decoder.emit(await_copies, {}, {},
                        {.number = int32_t(bits_of(decoder.operand(0), Type::u32))});
  }
  if (decoder.take("wait_all")) {
    decoder.emit(commit_copies, {}, {});
    return decoder.emit(await_copies, {}, {});
  }
  const bool bypasses_l1 = decoder.take_one({"ca", "cg"}) == 1;
  decoder.take_one({"shared", "shared::cta"});
  decoder.take_one({"global"});
  ignore_order_and_caches(decoder);
  const uint64_t bytes = bits_of(decoder.operand(2), Type::u32);
  if (bytes != 16 && (bypasses_l1 || (bytes != 4 && bytes != 8)))
    decoder.reject("no copy has that size");
  Details to{.space = Space::shared}, from{.space = Space::global};
  const Register target = decoder.read_address(0, to), source = decoder.read_address(1, from);
  const Register size = decoder.read(decoder.operand_count() > 3 ? 3 : 2, Type::u32);
  decoder.emit(bytes == 4   ? start_copy<4>
               : bytes == 8 ? start_copy<8>
                            : start_copy<16>,
               {}, {target, source, size, decoder.constant(uint32_t(from.number))}, to);
}

void decode_fence(Decoder& decoder) {
  const bool is_for_block = decoder.take("cta");
  ignore_order_and_caches(decoder);
  if (is_for_block) return;
  decoder.emit([](const Instruction&, Warp& warp) { warp.launch->global_history.fence(); }, {}, {});
}

}  // namespace

void add_accesses(Opcodes& opcodes) {
  opcodes.insert({{"ld", decode_load},
                  {"ldu", decode_load},
                  {"st", decode_store},
                  {"atom", decode_atomic<1>},
                  {"red", decode_atomic<0>},
                  {"cp", decode_copy},
                  {"membar", decode_fence},
                  {"fence", decode_fence}});
  opcodes["prefetch"] = [](Decoder& decoder) { decoder.ignore_those_with(""); };
}

}  // namespace tensmith::stand_in
