#include "codegen/random_case.h"

#include <cmath>

#include "codegen/graph_maker.h"
#include "ir/error.h"
#include "ir/interpreter.h"

namespace tensmith::testing {
namespace {

std::string text_of(const Element& element) {
  return std::visit([](auto number) { return concat(number); }, element);
}

bool is_close(const Element& actual, const Element& expected, double tolerance) {
  const auto* real = std::get_if<double>(&expected);
  if (real == nullptr) return actual == expected;
  return std::abs(std::get<double>(actual) - *real) <= tolerance;
}

std::string difference(const TensorData& actual, const TensorData& expected, double tolerance) {
  if (actual.type() != expected.type()) return concat("is ", to_string(actual.type()));
  int64_t count = 0;
  std::string examples;
  for (int64_t i = 0; i < expected.element_count(); ++i) {
    if (is_close(actual.at(i), expected.at(i), tolerance) || ++count > 4) continue;
    examples += concat("; [", i, "] is ", text_of(actual.at(i)), ", not ", text_of(expected.at(i)));
  }
  return count == 0 ? "" : concat("has ", count, " errors above ", tolerance, examples);
}

}  // namespace

RandomCase make_random_case(uint64_t seed, int64_t element_limit) {
  return GraphMaker(seed, element_limit).make();
}

std::string first_difference(const RandomCase& test, Runner run) {
  const Signature& signature = test.graph.signature();
  Tensors inputs = test.calls[0];
  for (size_t call = 0; call < test.calls.size(); ++call) {
    std::string where = concat("call ", call, " with");
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!signature.inputs[i].initial_state) inputs[i] = test.calls[call][i];
      where += " " + to_string(inputs[i].type());
    }
    const Tensors expected = interpret(test.graph, inputs);
    Tensors actual;
    try {
      actual = run(inputs, expected);
    } catch (const Error& error) {
      return concat(where, ": ", error.what());
    }
    for (size_t i = 0; i < expected.size(); ++i) {
      const Output& output = signature.outputs[i];
      const std::string found = difference(actual.at(i), expected[i], test.tolerances[i]);
      if (!found.empty()) {
        return concat(where, ": ", output.name, ", ", to_string(expected[i].type()), ", ", found);
      }
      if (output.updates_input) inputs[*output.updates_input] = expected[i];
    }
  }
  return "";
}

}  // namespace tensmith::testing
