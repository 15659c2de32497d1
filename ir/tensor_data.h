// Concrete tensor contents, held by reference: a mapped file, caller memory or an owned block.
#pragma once

#include <cstddef>
#include <memory>

#include "ir/type.h"

namespace tensmith {

// Row-major and dense. `bytes` may be unaligned, as data inside a model file often is.
struct TensorData {
  DType dtype = DType::f32;
  Ints sizes;
  std::shared_ptr<const std::byte> bytes;  // usually an aliasing pointer that keeps its owner alive

  static TensorData zeros(DType dtype, Ints sizes);
  static TensorData of(DType dtype, Ints sizes, std::span<const Element> elements);

  Type type() const { return {dtype, to_exprs(sizes)}; }
  int64_t element_count() const;
  int64_t byte_size() const;
  Element at(int64_t position) const;
  bool operator==(const TensorData& other) const;  // compares the bytes
};

}  // namespace tensmith
