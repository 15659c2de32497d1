// Operator schemas in PyTorch's notation, and the boxed arguments that are matched against them.
#pragma once

#include <complex>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace tensmith::ops {

struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, Value, bool, Expr, double, std::string, DType, List,
               std::complex<double>>
      value;
};
using Arguments = std::vector<Argument>;
using Keywords = std::map<std::string, Argument>;

// An argument or a result.
struct Parameter {
  std::string name;   // may be empty for a result
  std::string type;   // without the alias annotation: "Tensor", "int[2]", "Tensor?[]", "Scalar?"
  std::string alias;  // the annotation: "a", "a!", "a -> *" or ""
  std::optional<Argument> default_value;
  bool keyword_only = false;

  // Whether it says only where or how a tensor is stored or computed, as a device does. Any value
  // is accepted for a hint, and the operator's function does not take it.
  bool is_hint() const;
};

struct Schema {
  std::string space = "aten";  // any other is written out, as in "torchvision::nms"
  std::string name;            // "add"
  std::string overload;        // "Tensor", or "default"
  std::vector<Parameter> parameters;
  std::vector<Parameter> results;  // only where the text has "->", which aliasing operators do

  // Such as "softmax.int(Tensor self, int dim, ScalarType? dtype=None)".
  static Schema parse(std::string_view text);

  std::string target() const;  // "aten.add.Tensor"
  // One argument for each parameter, with the defaults filled in.
  Arguments bind(Arguments positional, const Keywords& keywords) const;
};

}  // namespace tensmith::ops
