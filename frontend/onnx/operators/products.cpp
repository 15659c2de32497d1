// Matrix products.

#include <optional>
#include <string>

#include "frontend/onnx/operands.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

constexpr int kActivationOpset = 22;

Value lower_matmul(Operation& op) {
  const Values operands = of_one_type({op.input(0), op.input(1)});
  return matmul(operands[0], operands[1]);
}
ONNX_OP(MatMul, lower_matmul);

Value lower_gemm(Operation& op) {
  of_one_type({op.input(0), op.input(1)});
  const auto matrix = [&](size_t position, const std::string& transposed) {
    const Value x = op.input(position);
    if (x.rank() != 2) fail("input ", position, " must be a matrix, not ", to_string(x.type()));
    return op.flag(transposed) ? transpose(x, 0, 1) : x;
  };
  op.ignore("broadcast");
  const Value a = matrix(0, "transA");
  const Value b = matrix(1, "transB");
  const double alpha = op.number("alpha", 1);
  const double beta = op.number("beta", 1);
  const OptionalValue addend = op.optional_input(2);
  if (is_float(a.dtype()) || (alpha == 1 && beta == 1)) {
    return addmm(addend.value_or(a), a, b, addend ? beta : 0, alpha);
  }
  // Integers are scaled in float64, and then truncated.
  const Value scaled = to(matmul(a, b), DType::f64) * alpha;
  if (!addend) return to(scaled, a.dtype());
  return to(scaled + align_to(to(*addend, DType::f64), scaled.shape()) * beta, a.dtype());
}
ONNX_OP(Gemm, lower_gemm);

// The activation is the operator of that name, whose attributes here have a prefix.
Data lower_fused_gemm(Operation& op) {
  const std::string name =
      op.choice("activation", {"Identity", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu",
                               "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  captured::Call call = {.target = "onnx." + name, .version = kActivationOpset};
  for (const std::string attribute : {"alpha", "beta", "gamma"}) {
    const std::string prefixed = "activation_" + attribute;
    if (op.has(prefixed)) call.keywords[attribute] = {op.number(prefixed)};
  }
  const auto no_subgraphs = [](const captured::Block&, const Data&) { return Data(); };
  Operation activation(op.graph(), call, {Datum{lower_gemm(op)}}, no_subgraphs);
  return (*find_lowering(call.target))(activation);
}
ONNX_EXTENSION(FusedGemm, lower_fused_gemm);

ONNX_OP(Einsum,
        [](Operation& op) { return einsum(op.text("equation"), of_one_type(op.inputs())); });

// A `transBatch` attribute first moves axis 0 behind the other batch axes. Vectors stay as they
// are.
Value lower_fused_matmul(Operation& op) {
  const auto factor = [&](size_t position, const std::string& letter) {
    Value x = float_input(op, position);
    if (op.flag("transBatch" + letter)) {
      require_rank_from(x, 3);
      x = movedim(x, {0}, {-2});
    }
    return op.flag("trans" + letter) && x.rank() > 1 ? transpose(x, -2, -1) : x;
  };
  const Values factors = of_one_type({factor(0, "A"), factor(1, "B")});
  return addmm(factors[0], factors[0], factors[1], 0, op.number("alpha", 1));
}
ONNX_EXTENSION(FusedMatMul, lower_fused_matmul);
ONNX_EXTENSION(TransposeMatMul, lower_fused_matmul);

}  // namespace
}  // namespace tensmith::onnx
