// What a model or an input may ask of the compiler. A file is not trusted, so each reader refuses
// what passes these before it spends time or memory on it. docs/limits.md states them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tensmith::limits {

inline constexpr int64_t kRank = 128;

// A model's own, and those that calls of ONNX functions stand for.
inline constexpr int64_t kModelNodes = 1'000'000;
inline constexpr int64_t kInlinedNodes = 250'000;
// Primitives, with operators decomposed and loops unrolled.
inline constexpr int64_t kGraphNodes = 2'000'000;
// Into which one operator splits a tensor.
inline constexpr int64_t kParts = 65'536;

inline constexpr int kOnnxGraphDepth = 24;
inline constexpr int kOnnxCallDepth = 100;  // of functions and subgraphs together
inline constexpr int kRegionDepth = 64;     // in .pt2 files and text
inline constexpr int kJsonDepth = 1024;
inline constexpr int kExprTextDepth = 256;

// Of a symbolic size.
inline constexpr int kExprDepth = 1024;
inline constexpr size_t kExprTerms = 4096;
inline constexpr size_t kExprDegree = 256;
inline constexpr int64_t kExprParts = int64_t{1} << 20;  // when it is written out

// What may be made of data that takes `stored` bytes: by inflating it, by using it many times, by
// filling in a strided tensor, or by computing with weights ahead of a call.
constexpr int64_t expanded_bytes(int64_t stored) { return (int64_t{256} << 20) + (64 * stored); }
// An input is needed whole, and may well be all zeros.
constexpr int64_t inflated_input_bytes(int64_t stored) {
  return (int64_t{1} << 30) + (64 * stored);
}
// The dense form of a model's sparse tensors, by the bytes of their values.
constexpr int64_t dense_bytes(int64_t values) { return (int64_t{256} << 20) + (200 * values); }
// Work that is done ahead of a call. What would take more is left to the call.
constexpr double preparation_steps(int64_t stored) {
  return 0x1p32 + (0x1p13 * static_cast<double>(stored));
}
inline constexpr int64_t kFoldedElements = int64_t{1} << 23;  // in one pass
// A .pt2 file's JSON, whose values take far more room once they are parsed.
constexpr int64_t json_bytes(int64_t stored) { return (int64_t{32} << 20) + (64 * stored); }
constexpr int64_t json_values(int64_t stored) { return (int64_t{1} << 21) + (stored / 4); }

}  // namespace tensmith::limits
