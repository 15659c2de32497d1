// Sequences and optionals. A sequence stays a list of tensors for as long as its length and the
// positions in it are constants, and then costs nothing.

#include <algorithm>

#include "frontend/onnx/element_type.h"
#include "frontend/onnx/operands.h"
#include "frontend/onnx/packed_tensors.h"
#include "frontend/onnx/regions.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ops/ops.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// A longer split is packed, so that the graph does not grow with the size of its input.
constexpr int64_t kMaxListedParts = 64;

Data giving(Sequence sequence) { return {{std::move(sequence)}}; }

// Input `input`, which counts from the end if it is negative. It must be below `end`.
Value sequence_position(Operation& op, size_t input, const Expr& length, const Expr& end) {
  const Value given = as_scalar(index_input(op, input), "the position");
  const Value position = wrap_indices(given, length);
  require_all((position >= 0) & (position < end),
              [] { return "the position lies outside the sequence"; });
  return position;
}

// If the sequence is a list, and the position a constant in [0, end).
std::optional<size_t> listed_position(const Sequence& sequence, Value position, const Expr& end) {
  if (!std::holds_alternative<Values>(sequence) || !is_constant_list(position)) return std::nullopt;
  const int64_t number = constant_ints(position)[0];
  if (number < 0 || number >= end.constant()) fail("the position lies outside the sequence");
  return number;
}

Sequence with_last(const Sequence& sequence, Value x) {
  if (const auto* list = std::get_if<Values>(&sequence)) return of_one_type(joined(*list, {x}));
  return appended(packed(sequence), packed(Values{x}));
}

ONNX_OP(SequenceEmpty, [](Operation& op) {
  element_type(op.integer("dtype", 1));
  return giving(Values{});
});
ONNX_OP(SequenceConstruct, [](Operation& op) { return giving(of_one_type(op.inputs())); });
ONNX_OP(SequenceLength, [](Operation& op) {
  return prims::sizes(op.graph(), DType::i64, {}, {length_of(sequence_of(op.datum(0)))});
});

Value lower_sequence_at(Operation& op) {
  const Sequence sequence = sequence_of(op.datum(0));
  const Expr length = length_of(sequence);
  require(op.graph(), is_less(0, length), [] { return "the sequence is empty"; });
  const Value position = sequence_position(op, 1, length, length);
  if (const std::optional<size_t> listed = listed_position(sequence, position, length)) {
    return std::get<Values>(sequence)[*listed];
  }
  return tensor_at(packed(sequence), position);
}
ONNX_OP(SequenceAt, lower_sequence_at);

Data lower_sequence_insert(Operation& op) {
  const Sequence sequence = sequence_of(op.datum(0));
  const Value x = op.input(1);
  if (!op.optional_input(2)) return giving(with_last(sequence, x));
  const Expr length = length_of(sequence);
  const Value position = sequence_position(op, 2, length, length + 1);
  if (length == 0) return giving(Values{x});
  if (const std::optional<size_t> listed = listed_position(sequence, position, length + 1)) {
    const auto& list = std::get<Values>(sequence);
    const size_t at = *listed;
    return giving(of_one_type(joined(joined(part(list, 0, at), {x}), part(list, at))));
  }
  const PackedTensors all = packed(sequence);
  return giving(appended(appended(tensors_before(all, position), packed(Values{x})),
                         tensors_from(all, position)));
}
ONNX_OP(SequenceInsert, lower_sequence_insert);

Data lower_sequence_erase(Operation& op) {
  const Sequence sequence = sequence_of(op.datum(0));
  const Expr length = length_of(sequence);
  require(op.graph(), is_less(0, length), [] { return "the sequence is empty"; });
  const Value position = op.optional_input(1) ? sequence_position(op, 1, length, length)
                                              : full(op.graph(), {}, length - 1);
  if (const std::optional<size_t> listed = listed_position(sequence, position, length)) {
    const auto& list = std::get<Values>(sequence);
    const size_t at = *listed;
    return giving(joined(part(list, 0, at), part(list, at + 1)));
  }
  const PackedTensors all = packed(sequence);
  return giving(appended(tensors_before(all, position), tensors_from(all, position + 1)));
}
ONNX_OP(SequenceErase, lower_sequence_erase);

bool is_short(const Expr& count) {
  return count.is_constant() && count.constant() <= kMaxListedParts;
}

Sequence split_by_lengths(Value x, int64_t axis, Value lengths) {
  if (is_short(lengths.size(0)))
    return split_with_sizes(x, integers(lengths, 0, "the split"), axis);
  require_all((lengths >= 0) & (lengths <= x.size(axis)),
              [] { return "the split holds a length that the axis does not have"; });
  require_all(eq(sum(lengths), x.size(axis)),
              [] { return "the lengths of the split do not add up to the size of the axis"; });
  return split_into(x, axis, lengths);
}

Data lower_split_to_sequence(Operation& op) {
  const Value x = op.input(0);
  const int64_t axis = existing_axis(x, op.integer("axis", 0));
  const bool keeps_axis = op.flag("keepdims", true);
  const Expr size = x.size(axis);
  if (!op.optional_input(1)) {
    const Value parts =
        movedim(keeps_axis ? unsqueeze(x, axis) : x, {keeps_axis ? axis + 1 : axis}, {0});
    return giving(is_short(size) ? Sequence(unbind(parts, 0)) : unstacked(parts));
  }
  const Value split = to(index_input(op, 1), DType::i64);
  if (split.rank() > 1) fail("the split must be a number or a list, not ", to_string(split.type()));
  if (split.rank() == 1) return giving(split_by_lengths(x, axis, split));
  const Expr length = min(single_integer(split, 1, "the split"), kFar);
  const Value starts = prims::iota(op.graph(), ceil_div(size, length)) * length;
  return giving(split_by_lengths(x, axis, minimum(size - starts, length)));
}
ONNX_OP(SplitToSequence, lower_split_to_sequence);

Value lower_concat_from_sequence(Operation& op) {
  const Sequence sequence = sequence_of(op.datum(0));
  const bool adds_axis = op.flag("new_axis");
  const int64_t axis = op.integer("axis");
  require(op.graph(), is_less(0, length_of(sequence)), [] { return "the sequence is empty"; });
  if (const auto* list = std::get_if<Values>(&sequence)) {
    if (adds_axis) return stack(*list, axis);
    return cat(*list, existing_axis(list->front(), axis));
  }
  const PackedTensors tensors = packed(sequence);
  if (adds_axis) return movedim(stacked(tensors), {0}, {axis});
  if (tensors.shared.empty()) fail("cannot concatenate tensors of rank 0 without a new axis");
  return concatenated(tensors, wrap_axis(axis, std::ssize(tensors.shared)));
}
ONNX_OP(ConcatFromSequence, lower_concat_from_sequence);

Data lower_sequence_map(Operation& op) {
  Graph& graph = op.graph();
  const captured::Block& body = op.block("body");
  const Data inputs = op.data();
  const Expr length = length_of(sequence_of(op.datum(0)));
  bool is_listed = true;
  for (const Datum& input : inputs) {
    const auto* sequence = std::get_if<Sequence>(&input.content);
    if (sequence == nullptr) continue;
    agree(graph, length_of(*sequence), length, [] { return "the sequences differ in length"; });
    is_listed &= std::holds_alternative<Values>(*sequence);
  }
  const auto add_results = [&](Data results, absl::FunctionRef<Value(const Sequence&)> pick) {
    Data arguments = inputs;
    for (Datum& argument : arguments) {
      if (const auto* sequence = std::get_if<Sequence>(&argument.content)) {
        argument = {pick(*sequence)};
      }
    }
    const Values tensors = tensors_of(op.lower(body, arguments));
    for (size_t i = 0; i < tensors.size(); ++i) {
      results[i] = {with_last(sequence_of(results[i]), tensors[i])};
    }
    return results;
  };
  Data results(body.results.size(), {Sequence()});
  if (is_listed) {
    for (int64_t i = 0; i < length.constant(); ++i) {
      results =
          add_results(results, [&](const Sequence& list) { return std::get<Values>(list)[i]; });
    }
    return results;
  }
  // The position comes last.
  const auto step = [&](const Data& state) {
    const Value position = tensor_of(state.back());
    Data next = add_results(
        state, [&](const Sequence& sequence) { return tensor_at(packed(sequence), position); });
    next.back() = {position + 1};
    return next;
  };
  results = run_loop(graph, joined(results, {{zeros(graph, {}, DType::i64)}}),
                     {[&](const Data& state) { return tensor_of(state.back()) < length; }, step,
                      [](const Data&) { return std::optional<Expr>(); }});
  results.pop_back();
  return results;
}
ONNX_OP(SequenceMap, lower_sequence_map);

Value truth(Operation& op, bool value) { return full(op.graph(), {}, value); }

ONNX_OP(Optional, [](Operation& op) {
  op.ignore("type");
  const std::optional<Datum> given = op.optional_datum(0);
  return Data{given ? Datum{given->content, given->is_present.value_or(truth(op, true))}
                    : Datum{.is_present = truth(op, false)}};
});
ONNX_OP(OptionalHasElement, [](Operation& op) {
  const std::optional<Datum> given = op.optional_datum(0);
  return given ? given->is_present.value_or(truth(op, true)) : truth(op, false);
});
ONNX_OP(OptionalGetElement, [](Operation& op) {
  const Datum given = op.datum(0);
  return std::holds_alternative<Sequence>(given.content) ? giving(sequence_of(given))
                                                         : Data{{tensor_of(given)}};
});

ONNX_OP(Identity, [](Operation& op) { return Data{op.datum(0)}; });

}  // namespace
}  // namespace tensmith::onnx
