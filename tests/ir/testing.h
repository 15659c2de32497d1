// What the tests of the core graph share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "ir/error.h"
#include "ir/text.h"

namespace tensmith {

inline TensorData floats(const Ints& sizes, const std::vector<double>& values,
                         DType dtype = DType::f32) {
  return TensorData::of(dtype, sizes, std::vector<Element>(values.begin(), values.end()));
}

inline TensorData integers(const Ints& sizes, const Ints& values, DType dtype = DType::i64) {
  return TensorData::of(dtype, sizes, std::vector<Element>(values.begin(), values.end()));
}

// The message of the user's Error that the action throws.
inline std::string error_of(absl::FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return error.kind() == Error::Kind::user ? error.what() : "a compiler bug";
  }
  return "no error";
}

inline std::string normalized(const std::string& text) { return to_string(parse_graph(text)); }

inline void PrintTo(const Expr& expr, std::ostream* out) { *out << to_string(expr); }

inline void PrintTo(const TensorData& data, std::ostream* out) {
  *out << to_string(data.type());
  for (int64_t i = 0; i < data.element_count(); ++i) {
    std::visit([&](auto number) { *out << " " << number; }, data.at(i));
  }
}

}  // namespace tensmith
