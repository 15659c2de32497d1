// How a datum crosses the border of a region, where types must match. Its form says what stays the
// same on every way there. A tensor whose sizes vary goes as a handle and those sizes.
#pragma once

#include "frontend/onnx/datum.h"

namespace tensmith::onnx {

struct TensorForm {
  DType dtype = DType::f32;
  SomeSizes sizes;

  bool operator==(const TensorForm&) const = default;
};

struct Form {
  enum class Kind : uint8_t { nothing, tensor, list, packed };

  Kind kind = Kind::nothing;
  std::vector<TensorForm> tensors;  // one for each of a list; of a packed sequence, one for all
  bool is_optional = false;

  bool operator==(const Form&) const = default;
};
using Forms = std::vector<Form>;

// A size varies if it depends on a symbol that `region` binds.
Forms forms_of(const Data& data, const Region& region = {});
// What serves for both.
Forms widened(const Forms& a, const Forms& b);
// Whether a tensor is of one rank in the first and of another in the second.
bool ranks_differ(const Forms& a, const Forms& b);

// `before` is what the same loop's region took. A tensor that only grew at its end since then is
// not copied whole.
Values send(Graph& graph, const Data& data, const Forms& forms, const Values& before = {});
Data receive(const Values& values, const Forms& forms);

}  // namespace tensmith::onnx
