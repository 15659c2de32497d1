#include "frontend/aten/autocast.h"

#include <algorithm>
#include <array>

#include "ir/builder.h"

namespace tensmith::aten {
namespace {

// Whether PyTorch may run the operator, or the products inside it, in the lower precision.
bool may_be_lowered(std::string_view name) {
  constexpr auto kProducts = std::to_array<std::string_view>({"_addmm_activation",
                                                              "_convolution",
                                                              "_native_multi_head_attention",
                                                              "addbmm",
                                                              "addmm",
                                                              "addmv",
                                                              "addr",
                                                              "baddbmm",
                                                              "bmm",
                                                              "chain_matmul",
                                                              "einsum",
                                                              "gru_cell",
                                                              "inner",
                                                              "linalg_matmul",
                                                              "linalg_multi_dot",
                                                              "linalg_vecdot",
                                                              "linear",
                                                              "lstm",
                                                              "lstm_cell",
                                                              "matmul",
                                                              "mm",
                                                              "mv",
                                                              "prelu",
                                                              "gru",
                                                              "linalg_matrix_power",
                                                              "matrix_power",
                                                              "rnn_relu",
                                                              "rnn_tanh",
                                                              "rnn_relu_cell",
                                                              "rnn_tanh_cell",
                                                              "scaled_dot_product_attention",
                                                              "tensordot"});
  return name.starts_with("conv") || std::ranges::count(kProducts, name) != 0;
}

void cast_floats(ops::Arguments& arguments, DType dtype) {
  for (ops::Argument& argument : arguments) {
    if (auto* list = std::get_if<ops::Argument::List>(&argument.value)) cast_floats(*list, dtype);
    auto* x = std::get_if<Value>(&argument.value);
    if (x != nullptr && compute_type(x->dtype()) == DType::f32) *x = prims::convert(*x, dtype);
  }
}

}  // namespace

// Which operators autocast touches depends on the device and the release, so the recorded type
// decides. An operator that gives float32 anyway gives the same from widened operands.
void apply_autocast(const ops::Schema& schema, DType lower, std::optional<DType> result,
                    ops::Arguments& arguments) {
  const bool is_view = !schema.parameters.empty() && !schema.parameters[0].alias.empty();
  if (result == lower && may_be_lowered(schema.name)) {
    cast_floats(arguments, lower);
  } else if (result && real_type(*result) == DType::f32 && !is_view && schema.name != "view_copy") {
    cast_floats(arguments, DType::f32);
  }
}

}  // namespace tensmith::aten
