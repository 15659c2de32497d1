#include "frontend/pt2/weights.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "ir/error.h"
#include "ir/limits.h"
#include "ir/strided_view.h"

namespace tensmith::pt2 {
namespace {

// The bytes of a storage from a weight's first element to its last.
struct Extent {
  const Weight* weight = nullptr;
  int64_t begin = 0, end = 0;
};

[[noreturn]] void malformed(const Weight& weight) {
  fail("the sizes or strides of the tensor '", weight.name, "' are damaged");
}

int64_t multiply_add(const Weight& weight, int64_t a, int64_t b, int64_t addend) {
  int64_t result = 0;
  if (a < 0 || b < 0 || __builtin_mul_overflow(a, b, &result) ||
      __builtin_add_overflow(result, addend, &result)) {
    malformed(weight);
  }
  return result;
}

int64_t element_bytes(const Weight& weight) { return bit_width(weight.view.dtype) / 8; }

int64_t dense_bytes(const Weight& weight) {
  int64_t bytes = element_bytes(weight);
  for (const int64_t size : weight.view.sizes) bytes = multiply_add(weight, bytes, size, 0);
  return bytes;
}

Extent extent_of(const Weight& weight) {
  const StorageView& view = weight.view;
  if (view.sizes.size() != view.strides.size() || std::ssize(view.sizes) > limits::kRank) {
    malformed(weight);
  }
  if (dense_bytes(weight) == 0) return {&weight};
  int64_t last = view.offset;
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    last = multiply_add(weight, view.sizes[axis] - 1, view.strides[axis], last);
  }
  const int64_t width = element_bytes(weight);
  return {&weight, multiply_add(weight, view.offset, width, 0),
          multiply_add(weight, last, width, width)};
}

bool is_row_major(const StorageView& view) {
  int64_t stride = 1;
  for (size_t axis = view.sizes.size(); axis-- > 0;) {
    if (view.sizes[axis] != 1 && view.strides[axis] != stride) return false;
    stride *= view.sizes[axis];
  }
  return true;
}

std::shared_ptr<const std::byte> gather(const Weight& weight, const std::byte* first) {
  const StorageView& view = weight.view;
  const int64_t width = element_bytes(weight);
  const auto dense = std::make_shared<std::vector<std::byte>>(dense_bytes(weight));
  std::byte* next = dense->data();
  StridedView{view.sizes, view.strides}.for_each_position([&](int64_t position) {
    std::memcpy(next, first + (position * width), width);
    next += width;
  });
  return {dense, dense->data()};
}

// Weights can take more room than their storage: they may overlap, or have strides of 0.
TensorData load(Archive& archive, const Extent& extent, int64_t& bytes_left) {
  const Weight& weight = *extent.weight;
  const StorageView& view = weight.view;
  if (extent.end == 0) return TensorData::zeros(view.dtype, view.sizes);
  const Archive::Entry storage = archive.map(view.entry);
  if (storage.size == 0) {
    fail("the tensor '", weight.name, "' has no data; export the model with real weights");
  }
  if (static_cast<size_t>(extent.end) > storage.size) {
    fail("the tensor '", weight.name, "' needs ", extent.end, " bytes, but its entry '", view.entry,
         "' holds ", storage.size);
  }
  if (dense_bytes(weight) > bytes_left) {
    fail("with '", weight.name, "', its tensors would take more than ",
         limits::expanded_bytes(archive.size()), " bytes, although it holds ", archive.size());
  }
  bytes_left -= dense_bytes(weight);
  const std::byte* first = storage.bytes.get() + extent.begin;
  if (is_row_major(view)) return {view.dtype, view.sizes, {storage.bytes, first}};
  return {view.dtype, view.sizes, gather(weight, first)};
}

}  // namespace

Weights load_weights(Archive& archive, const std::vector<Weight>& weights) {
  std::vector<Extent> extents;
  extents.reserve(weights.size());
  for (const Weight& weight : weights) extents.push_back(extent_of(weight));
  std::ranges::sort(extents, {}, [](const Extent& extent) {
    const StorageView& view = extent.weight->view;
    return std::tie(view.entry, extent.begin, view.dtype, view.sizes, view.strides, extent.weight);
  });

  Weights result;
  int64_t bytes_left = limits::expanded_bytes(archive.size());
  const Extent* previous = nullptr;
  const Extent* farthest = nullptr;  // of those so far in this storage
  size_t farthest_index = 0;
  for (const Extent& extent : extents) {
    const Weight& weight = *extent.weight;
    if (previous != nullptr && extent.end > 0 && previous->weight->view == weight.view) {
      result.tied[weight.value_name] = previous->weight->value_name;
      result.stored.back().is_trainable |= weight.is_trainable;
      continue;
    }
    previous = &extent;
    result.stored.push_back({.name = weight.value_name,
                             .parameter_name = weight.is_replaceable ? weight.name : "",
                             .data = load(archive, extent, bytes_left),
                             .state_name = weight.name,
                             .is_trainable = weight.is_trainable});
    if (extent.end == 0) continue;

    const bool same_storage =
        farthest != nullptr && farthest->weight->view.entry == weight.view.entry;
    if (same_storage && extent.begin < farthest->end) {
      result.stored.back().overlaps = farthest->weight->name;
      result.stored[farthest_index].overlaps = weight.name;
    }
    if (!same_storage || extent.end > farthest->end) {
      farthest = &extent;
      farthest_index = result.stored.size() - 1;
    }
  }

  absl::flat_hash_map<std::string, size_t> order;
  for (const Weight& weight : weights) order.try_emplace(weight.value_name, order.size());
  std::ranges::sort(result.stored, {},
                    [&](const captured::Stored& stored) { return order.at(stored.name); });
  return result;
}

}  // namespace tensmith::pt2
