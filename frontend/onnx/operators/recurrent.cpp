// LSTM, GRU and RNN.

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/activations.h"
#include "frontend/onnx/operators/quantization.h"
#include "ir/error.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;
using Kind = RecurrentCell::Kind;

// One of the lists of coefficients. Each activation that needs such a value takes the next.
class Coefficients {
 public:
  Coefficients(Operation& op, const char* name) : name_(name) {
    if (!op.has(name)) return;
    for (const double value : op.numbers(name)) values_.push_back(value);
  }

  double take(std::optional<double> otherwise) {
    if (values_.empty()) {
      if (!otherwise) fail(name_, " has too few values for the activations");
      return *otherwise;
    }
    const double value = values_.front();
    values_.pop_front();
    return value;
  }

 private:
  const char* name_;
  std::deque<double> values_;
};

// Those of the first direction, then those of the second.
std::vector<Activation> activations_of(Operation& op, Kind kind, int64_t directions) {
  std::vector<std::string> names;
  for (int64_t direction = 0; direction < directions; ++direction) {
    if (kind != Kind::plain) names.emplace_back("Sigmoid");
    names.insert(names.end(), kind == Kind::lstm ? 2 : 1, "Tanh");
  }
  const size_t count = names.size();
  if (op.has("activations")) names = op.texts("activations");
  // The default of RNN names two, whatever the direction.
  if (names.size() != count && (kind != Kind::plain || names.size() != 2)) {
    fail("activations must hold ", count, " names, not ", names.size());
  }
  Coefficients alphas(op, "activation_alpha");
  Coefficients betas(op, "activation_beta");
  std::vector<Activation> activations;
  activations.reserve(names.size());
  const auto next = [&](const std::string& name, std::optional<double> otherwise) {
    return (name == "alpha" ? alphas : betas).take(otherwise);
  };
  for (const std::string& name : names) activations.push_back(activation_named(name, next));
  return activations;
}

Activation clipped(Operation& op, Activation activation) {
  if (!op.has("clip")) return activation;
  const double limit = op.number("clip");
  if (!(limit > 0)) fail("clip must be positive, not ", limit);
  return
      [limit, inner = std::move(activation)](Value x) { return inner(hardtanh(x, -limit, limit)); };
}

// One direction's share of an input that has a direction axis.
Value share_of(Value all, int64_t rank, int64_t axis, int64_t direction, int64_t directions,
               std::string_view role) {
  require_rank(all, rank, role);
  return select(conform(all, with_size(all.shape(), axis, directions), role), axis, direction);
}

std::vector<RecurrentCell> cells_of(Operation& op, Kind kind, int64_t directions,
                                    bool is_quantized) {
  const std::vector<Activation> activations = activations_of(op, kind, directions);
  auto activation = activations.begin();
  const Value input_weights = is_quantized ? dequantized_gate_weights(op, 1) : op.input(1);
  const Value hidden_weights = is_quantized ? dequantized_gate_weights(op, 2) : op.input(2);
  std::vector<RecurrentCell> cells(directions);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const auto share = [&](Value all, int64_t rank, std::string_view role) {
      return share_of(all, rank, 0, direction, directions, role);
    };
    RecurrentCell& cell = cells[direction];
    cell.kind = kind;
    cell.input_weight = share(input_weights, 3, "an input weight");
    cell.hidden_weight = share(hidden_weights, 3, "a hidden weight");
    if (const OptionalValue biases = op.optional_input(3)) {
      const Expr rows = cell.hidden_weight.size(0);
      const Value both = conform(share(*biases, 2, "biases"), {rows * 2}, "biases");
      cell.input_bias = narrow(both, 0, 0, rows);
      cell.hidden_bias = narrow(both, 0, rows, rows);
    }
    if (kind != Kind::plain) cell.gate = clipped(op, *activation++);
    cell.candidate = clipped(op, *activation++);
    if (kind == Kind::gru) {
      cell.gate_positions = {1, 0, 2};
      cell.resets_before_product = op.integer("linear_before_reset", 0) == 0;
    } else if (kind == Kind::lstm) {
      cell.gate_positions = {0, 2, 3, 1};
      cell.output = *activation++;
      cell.couples_gates = op.flag("input_forget");
      if (const OptionalValue all = op.optional_input(7)) {
        cell.peepholes = share(*all, 2, "peepholes");
      }
    }
  }
  return cells;
}

OptionalValue sequence_lengths(Operation& op, Value x) {
  if (!op.optional_input(4)) return {};
  const Value lengths = to(index_input(op, 4), DType::i64);
  require_all((lengths >= 0) & (lengths <= x.size(0)),
              [] { return "sequence_lens must lie between 0 and the length of the input"; });
  return conform(lengths, {x.size(1)}, "sequence lengths");
}

template <Kind kind, bool is_quantized = false>
Values lower_recurrent(Operation& op) {
  if (op.opset() < 7) op.ignore("output_sequence");  // only says whether the first output is named
  const std::string order = op.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  const bool batch_first = op.flag("layout");
  const int64_t direction_axis = batch_first ? 1 : 0;  // of a state
  Value x = float_input(op);
  require_rank(x, 3, "an input");
  if (batch_first) x = transpose(x, 0, 1);

  const std::vector<RecurrentCell> cells = cells_of(op, kind, directions, is_quantized);
  const Expr hidden = cells[0].hidden_weight.size(1);
  if (op.has("hidden_size")) {
    require(op.graph(), is_equal(hidden, op.integer("hidden_size")), [&] {
      return concat("hidden_size=", op.integer("hidden_size"), " differs from that of the weight ",
                    to_string(op.input(2).type()));
    });
  }
  const OptionalValue lengths = sequence_lengths(op, x);

  Values outputs;
  std::vector<Values> finals(kind == Kind::lstm ? 2 : 1);
  for (int64_t direction = 0; direction < directions; ++direction) {
    Values state;
    for (size_t part = 0; part < finals.size(); ++part) {
      const OptionalValue initial = op.optional_input(5 + part);
      state.push_back(
          initial ? share_of(*initial, 3, direction_axis, direction, directions, "an initial state")
                  : zeros(op.graph(), {x.size(1), hidden}, x.dtype()));
    }
    const bool reverse = order == "reverse" || direction == 1;
    const Recurrence run = recur(cells[direction], x, state,
                                 reverse ? Direction::reverse : Direction::forward, lengths);
    outputs.push_back(run.outputs);
    for (size_t part = 0; part < finals.size(); ++part) {
      // The specification leaves an empty sequence's state open; ONNX Runtime gives zeros.
      const Value last = run.state[part];
      finals[part].push_back(lengths ? where(unsqueeze(*lengths, 1) > 0, last, 0) : last);
    }
  }
  // With the directions next to the features, the usual reshape that joins them costs nothing.
  const Value joined = stack(outputs, 2);
  Values results = {batch_first ? transpose(joined, 0, 1) : transpose(joined, 1, 2)};
  for (const Values& part : finals) results.push_back(stack(part, direction_axis));
  return results;
}
ONNX_OP(LSTM, lower_recurrent<Kind::lstm>);
ONNX_EXTENSION(DynamicQuantizeLSTM, lower_recurrent<Kind::lstm, true>);
ONNX_OP(GRU, lower_recurrent<Kind::gru>);
ONNX_OP(RNN, lower_recurrent<Kind::plain>);

}  // namespace
}  // namespace tensmith::onnx
