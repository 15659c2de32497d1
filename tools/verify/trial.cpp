#include "tools/verify/trial.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/importing.h"
#include "compiler/target_options.h"
#include "ir/error.h"
#include "passes/expand_composites.h"
#include "passes/fold_constants.h"
#include "passes/lower_scan.h"
#include "tools/made_up_inputs.h"
#include "tools/printing.h"

namespace tensmith::tools {
namespace {

// For dynamic sizes that nothing chooses: a few samples, each long enough for attention to mix its
// tokens, and for five halvings of an image.
constexpr int64_t kDefaultBatch = 2;
constexpr int64_t kDefaultLength = 32;

std::map<std::string, int64_t> default_sizes(const Session& session) {
  const Json entry =
      Json::parse(tensmith_report(session.model())).at("entries").at(session.entry());
  std::map<std::string, int64_t> sizes;
  for (const Json& symbol : entry.at("symbols")) {
    const bool is_batch = std::ranges::any_of(entry.at("inputs"), [&](const Json& input) {
      return input.at("shape").size() > 1 && input["shape"][0] == symbol.at("name");
    });
    const int64_t most = symbol.at("max").is_null() ? INT64_MAX : symbol["max"].get<int64_t>();
    sizes[symbol.at("name")] = std::clamp(is_batch ? kDefaultBatch : kDefaultLength,
                                          symbol.at("min").get<int64_t>(), most);
  }
  return sizes;
}

Calls make_calls(const Session& session, const TrialOptions& options,
                 std::vector<IntegerUse> integers) {
  InputRecipe recipe = {.seed = options.seed,
                        .integers = std::move(integers),
                        .default_sizes = default_sizes(session)};
  Calls calls{.seed = options.seed};
  for (; recipe.call < options.calls; ++recipe.call) {
    calls.inputs.push_back(complete_inputs(session, options, recipe));
  }
  return calls;
}

}  // namespace

GivenModel::GivenModel(const TrialOptions& options) : rest(options) {
  if (!options.target.empty()) compiling.target = options.target;
  target_of(compiling);  // refuses a bad one before any work
  CompileOptions reading = options.reading;
  if (!holds_text_ir(options.library)) {
    reading.dims = std::exchange(rest.dims, {});
    reading.shapes = std::exchange(rest.shapes, {});
  }
  graph = import_graph(options.library, reading);
}

Calls choose_calls(const Session& session, const TrialOptions& options, const Graph& graph,
                   absl::FunctionRef<bool(const Calls&)> gives_nans,
                   std::vector<std::string>& warnings) {
  std::string failure;
  const auto attempt = [&](const Calls& calls) -> std::optional<bool> {
    try {
      return gives_nans(calls);
    } catch (const Error& error) {
      if (failure.empty()) failure = error.what();
      return std::nullopt;
    }
  };
  const Graph lowered = fold_constants(lower_scan(expand_composites(graph)));
  Calls varied = make_calls(session, options, find_integer_uses(lowered));
  const std::optional<bool> has_nans = attempt(varied);
  if (has_nans == false) return varied;

  Calls ones = make_calls(session, options, {});
  if (const std::optional<bool> still = attempt(ones); still && !(has_nans && *still)) {
    warnings.push_back(concat("random integers made the model ",
                              has_nans ? "give NaNs" : concat("fail (", failure, ")"),
                              ", so they are all 1; pass real ones with --input"));
    return ones;
  }
  if (has_nans) return varied;
  const bool all_are_given =
      std::ranges::all_of(session.read_inputs(options.inputs), &std::optional<Array>::has_value);
  fail(failure, all_are_given ? "" : "\n  on random inputs; choose them with --input or --dim");
}

TensorData plain_copy(const TensmithTensor& tensor, const Type& plain_type) {
  const auto copy = std::make_shared<Array>(row_major_copy(tensor));
  Ints sizes(tensor.sizes, tensor.sizes + tensor.rank);
  sizes.resize(plain_type.rank(), 2);  // the parts of complex numbers
  return {plain_type.dtype, std::move(sizes), {copy, copy->bytes().data()}};
}

verification::Tensors plain_inputs(const verification::PlainGraph& plain,
                                   const std::vector<Array>& passed,
                                   absl::FunctionRef<TensorData(size_t)> state_of) {
  verification::Tensors inputs;
  auto next = passed.begin();
  for (const Value input : plain.graph->body().arguments) {
    inputs.push_back(plain.outer.inputs[input.index].initial_state
                         ? state_of(input.index)
                         : plain_copy((next++)->view(), input.type()));
  }
  return inputs;
}

}  // namespace tensmith::tools
