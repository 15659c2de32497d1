#include "compiler/weights.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cstring>

#include "compiler/loaded_library.h"
#include "ir/error.h"
#include "ir/stored_sources.h"
#include "runtime/generated_code.h"
#include "runtime/memory.h"

namespace tensmith {
namespace {

constexpr int64_t kSmallParameterBytes = 64 << 10;

std::vector<bool> held_tensors(const Program& program) {
  std::vector<bool> held(program.stored.size());
  for (const Function& entry : program.entries) {
    for (const int64_t source : stored_sources(entry)) held[source] = true;
  }
  absl::flat_hash_set<std::string> defaults;
  for (const Input& input : program.entries.back().signature.inputs) {
    if (input.is_optional) defaults.insert(input.name);
  }
  for (size_t i = 0; i < held.size(); ++i) {
    if (defaults.contains(program.stored[i].name)) held[i] = true;
  }
  const auto is_parameter = [&](int64_t position) {
    return program.stored[position].kind == Stored::Kind::parameter;
  };
  for (const Preparation& preparation : program.preparations) {
    held[preparation.stored] = true;
    const Ints sources = stored_sources(preparation.function);
    if (std::ranges::none_of(sources, is_parameter)) continue;
    for (const int64_t source : sources) {
      if (!is_parameter(source) ||
          program.stored[source].data.byte_size() <= kSmallParameterBytes) {
        held[source] = true;
      }
    }
  }
  return held;
}

// The parameters that came without data, and all that is prepared from them.
std::vector<bool> absent_tensors(const Program& program) {
  std::vector<bool> absent;
  absent.reserve(program.stored.size());
  for (const Stored& tensor : program.stored) {
    absent.push_back(tensor.kind == Stored::Kind::parameter && tensor.data.bytes == nullptr &&
                     tensor.data.byte_size() > 0);
  }
  for (const Preparation& preparation : program.preparations) {
    absent[preparation.stored] = std::ranges::any_of(
        stored_sources(preparation.function), [&](int64_t source) { return absent[source]; });
  }
  return absent;
}

bool is_all_zeros(const TensorData& data) {
  const std::byte* bytes = data.bytes.get();
  const int64_t size = data.byte_size();
  return size == 0 || (bytes[0] == std::byte{0} && std::memcmp(bytes, bytes + 1, size - 1) == 0);
}

void copy_bytes(const TensorData& data, std::byte* place) {
  if (data.byte_size() != 0) std::memcpy(place, data.bytes.get(), data.byte_size());
}

// Gives a tensor's address, which is in `copy` if its own is not aligned to the element.
void* aligned_address(const TensorData& data, std::vector<std::byte>& copy) {
  const std::byte* bytes = data.bytes.get();
  const int element_bytes = std::max(bit_width(data.dtype) / 8, 1);
  if (reinterpret_cast<uintptr_t>(bytes) % element_bytes == 0) return const_cast<std::byte*>(bytes);
  copy.assign(bytes, bytes + data.byte_size());
  return copy.data();
}

}  // namespace

cpu::WeightLayout lay_out_weights(const Program& program) {
  cpu::WeightLayout layout;
  const auto place = [&](const TensorData& data) {
    const int64_t offset = layout.bytes;
    layout.bytes += runtime::round_up(data.byte_size(), runtime::block_alignment);
    return offset;
  };
  const std::vector<bool> held = held_tensors(program);
  const std::vector<bool> absent = absent_tensors(program);
  for (size_t i = 0; i < held.size(); ++i) {
    // An absent tensor takes no room. Any offset but -1 makes a derived model keep its own.
    layout.stored.push_back(held[i] ? (absent[i] ? 0 : place(program.stored[i].data)) : -1);
  }
  for (const Function& entry : program.entries) {
    for (const Input& input : entry.signature.inputs) {
      if (!input.initial_state ||
          std::ranges::count(layout.states, input.name, &cpu::WeightLayout::State::name) > 0) {
        continue;
      }
      const TensorData& initial = *input.initial_state;
      layout.states.push_back({input.name, initial, is_all_zeros(initial) ? -1 : place(initial)});
    }
  }
  return layout;
}

void copy_weights(const Program& program, const cpu::WeightLayout& layout, std::byte* weights) {
  for (size_t i = 0; i < program.stored.size(); ++i) {
    const Stored& tensor = program.stored[i];
    if (layout.stored[i] >= 0 && tensor.kind != Stored::Kind::prepared && tensor.data.bytes) {
      copy_bytes(tensor.data, weights + layout.stored[i]);
    }
  }
  for (const cpu::WeightLayout::State& state : layout.states) {
    if (state.offset >= 0) copy_bytes(state.initial, weights + state.offset);
  }
}

void prepare_weights(const Program& program, const cpu::WeightLayout& layout,
                     const std::string& library, std::byte* weights,
                     absl::FunctionRef<void(size_t done, size_t total)> progress) {
  const LoadedLibrary code(File::in_memory("the weights' preparation", library));
  auto& run =
      code.function<decltype(runtime::tensmith_run_preparation)>("tensmith_run_preparation");

  std::vector<void*> addresses(program.stored.size());
  std::vector<std::vector<std::byte>> copies;  // kept, so that their pages fault only once
  const std::vector<bool> absent = absent_tensors(program);
  for (size_t i = 0; i < program.preparations.size(); ++i) {
    progress(i, program.preparations.size());
    const Preparation& preparation = program.preparations[i];
    if (absent[preparation.stored]) continue;
    const Ints sources = stored_sources(preparation.function);
    copies.resize(std::max(copies.size(), sources.size()));
    for (size_t k = 0; k < sources.size(); ++k) {
      const int64_t offset = layout.stored[sources[k]];
      addresses[sources[k]] = offset >= 0
                                  ? weights + offset
                                  : aligned_address(program.stored[sources[k]].data, copies[k]);
    }
    addresses[preparation.stored] = weights + layout.stored[preparation.stored];
    TensmithError error;
    if (run(static_cast<int64_t>(i), addresses.data(), &error) != TENSMITH_OK) {
      fail("cannot prepare the weights: ", error.message);
    }
  }
}

}  // namespace tensmith
