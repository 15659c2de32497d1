// ONNX passes sizes, axes and switches as tensors. These functions read them, at compile time where
// the graph allows it, and check the types of operands, since ONNX never promotes.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "frontend/onnx/operation.h"
#include "ops/shapes.h"

namespace tensmith::onnx {

// Beyond any real size, yet safe to compute with. Models write "no bound" as an extreme int64.
inline constexpr int64_t kFar = int64_t{1} << 48;

// The contents of a small tensor that is computed from literals alone.
std::optional<TensorData> constant_data(Value value);
// The elements of a small integer or boolean tensor, if the sizes of the inputs decide them.
std::optional<Exprs> known_integers(Value value);
// The value of a single boolean, if it is a constant.
std::optional<bool> known_truth(Value value);

// `what` names the operand in errors, as in "the shape".
Value as_scalar(Value value, std::string_view what);  // of one element, and any rank
// Those of a short list of integers, each as an i64[] that the graph knows, if sizes decide it.
Values elements_of(Value list, std::string_view what);
Values elements_of(Value list, int64_t count, std::string_view what);  // of any length
bool is_known(Value element);
// Elements that only the data decides become symbols. None may be less than `least`.
Exprs integers(Value value, std::optional<int64_t> least, std::string_view what);
Exprs integers(const Values& elements, std::optional<int64_t> least, std::string_view what);
Expr single_integer(Value value, std::optional<int64_t> least, std::string_view what);
// The optional input, if it is a list of integers that only a call gives.
std::optional<Value> run_time_list(Operation& op, size_t position, std::string_view what);
bool is_constant_list(Value value);
Ints constant_ints(Value value);  // of such a list

// The optional, constant `axes`: an attribute before that opset, and input 1 from then on.
std::optional<Ints> axes_of(Operation& op, int input_since);

Value vector_literal(Graph& graph, const Ints& numbers);                 // of i64
Value vector_literal(Graph& graph, const std::vector<double>& numbers);  // of f32

Value float_input(Operation& op, size_t position = 0);
Value index_input(Operation& op, size_t position);
void require_boolean(Value value);
void require_rank_from(Value value, int64_t rank);
Values of_one_type(Values values);

}  // namespace tensmith::onnx
