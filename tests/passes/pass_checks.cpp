#include "passes/pass_checks.h"

#include <absl/strings/str_join.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/known_values.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "passes/registry.h"

namespace tensmith::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr std::array kSpecialValues{-0.0, 0.0, kInfinity, -kInfinity, kNan, 49.0, -2.5};

TensorData sample(DType dtype, const Ints& sizes, double low, bool special_values, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Element> elements(product(to_exprs(sizes)).constant());
  for (size_t i = 0; i < elements.size(); ++i) {
    if (!is_float(dtype)) {
      elements[i] = static_cast<int64_t>(random() % (dtype == DType::boolean ? 2 : 100));
    } else if (special_values) {
      elements[i] = kSpecialValues[(i + seed) % kSpecialValues.size()];
    } else {
      elements[i] = std::uniform_real_distribution(low, 1.0)(random);
    }
  }
  return TensorData::of(dtype, sizes, elements);
}

// Positive, so that a parameter can serve as a variance or a divisor.
Graph with_random_parameters(const Graph& graph) {
  return rewrite(graph,
                 [](Graph& target, const Node& node, const Values& /*operands*/,
                    const std::vector<Region>& /*regions*/) -> std::optional<Values> {
                   if (node.prim != Prim::parameter) return std::nullopt;
                   const std::string& name = node.attributes.text("name");
                   const TensorData& data = node.attributes.data("data");
                   const uint64_t seed = std::hash<std::string>()(name);
                   return Values{prims::parameter(
                       target, name, sample(data.dtype, data.sizes, 0.25, false, seed))};
                 });
}

bool agree(const Element& expected, const Element& actual, bool signed_zeros) {
  if (std::holds_alternative<int64_t>(expected)) return expected == actual;
  const double a = std::get<double>(expected);
  const double b = std::get<double>(actual);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  if (signed_zeros && std::signbit(a) != std::signbit(b)) return false;
  return a == b || (std::isfinite(a) && std::abs(a - b) <= 1e-5 * std::max(1.0, std::abs(a)));
}

std::string outline(Value value) {
  const Node& node = *value.node;
  if (const auto element = splat_value(value)) {
    return std::visit([](auto number) { return concat(number); }, *element);
  }
  if (node.prim == Prim::arguments) return value.graph().signature().inputs[value.index].name;
  if (node.prim == Prim::parameter) return node.attributes.text("name");
  std::vector<std::string> operands;
  for (const Value operand : node.operands) operands.push_back(outline(operand));
  if (operands.empty()) return concat(name_of(node.prim));
  return concat(name_of(node.prim), "(", absl::StrJoin(operands, ", "), ")");
}

int count(const Region& region, Prim prim) {
  int total = 0;
  for (const Node* node : region.nodes) {
    if (node->prim == prim) ++total;
    for (const Region& inner : node->regions) total += count(inner, prim);
  }
  return total;
}

}  // namespace

void expect_equivalent(const Graph& before, const Graph& after, bool special_values) {
  const Graph reference = with_random_parameters(before);
  const Graph candidate = with_random_parameters(after);
  for (const int64_t size : {0, 1, 2, 7}) {
    auto value_of = [&](const Expr& symbol) {
      const auto spread = static_cast<int64_t>(size > 1 ? symbol.name()[0] % 3 : 0);
      return std::clamp(size + spread, symbol.bounds().low, symbol.bounds().high);
    };
    std::vector<TensorData> inputs;
    for (const Value input : before.body().arguments) {
      Ints sizes;
      for (const Expr& extent : input.shape()) sizes.push_back(evaluate(extent, value_of));
      inputs.push_back(sample(input.dtype(), sizes, -1.0, special_values, size + inputs.size()));
    }
    const std::vector<TensorData> expected = interpret(reference, inputs);
    const std::vector<TensorData> actual = interpret(candidate, inputs);
    ASSERT_EQ(expected.size(), actual.size());
    for (size_t output = 0; output < expected.size(); ++output) {
      ASSERT_EQ(expected[output].type(), actual[output].type());
      for (int64_t i = 0; i < expected[output].element_count(); ++i) {
        const Element want = expected[output].at(i);
        const Element got = actual[output].at(i);
        ASSERT_TRUE(agree(want, got, special_values))
            << "element " << i << " of output " << output << " at size " << size << " went from "
            << ::testing::PrintToString(want) << " to " << ::testing::PrintToString(got) << "\n"
            << to_string(before) << "became\n"
            << to_string(after);
      }
    }
  }
}

Graph run(std::initializer_list<std::string_view> passes, const std::string& text,
          bool special_values) {
  const Graph before = parse_graph(text);
  Graph after = parse_graph(text);
  for (const std::string_view name : passes) {
    after = find_pass(name).run(after);
    verify(after);
  }
  expect_equivalent(before, after, special_values);
  return after;
}

std::string outline(const Graph& graph) { return outline(graph.body().results[0]); }

int count(const Graph& graph, Prim prim) { return count(graph.body(), prim); }

std::string splat(std::string_view name, std::string_view dtype, std::string_view value,
                  std::initializer_list<std::string_view> shape) {
  const std::vector<std::string> sizes(shape.begin(), shape.end());
  return concat(name, "_0 = constant {dtype = ", dtype, ", value = ", value, "}\n", name,
                "_1 = reshape ", name, "_0 {shape = [", absl::StrJoin(Ints(shape.size(), 1), ", "),
                "]}\n", name, " = broadcast ", name, "_1 {shape = [", absl::StrJoin(sizes, ", "),
                "]}\n");
}

}  // namespace tensmith::testing
