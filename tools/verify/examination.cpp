#include "tools/verify/examination.h"

#include <algorithm>
#include <ranges>

#include "ir/error.h"
#include "runtime/dtypes.h"
#include "tools/verify/trial.h"

namespace tensmith::tools {
namespace {

using namespace verification;

// Takes from the library's results the one for each output of the graph.
Results in_order_of(const Signature& signature, Results all, const Session& session) {
  Results ordered;
  auto returned = all.begin();
  for (const Output& output : signature.outputs) {
    if (!output.updates_input) {
      ordered.push_back(std::move(*returned++));
      continue;
    }
    const Input& input = signature.inputs[*output.updates_input];
    // The library may name its inputs otherwise.
    const size_t position =
        std::ranges::count_if(signature.inputs | std::views::take(*output.updates_input),
                              [](const Input& earlier) { return !earlier.initial_state; });
    const std::string name = input.initial_state ? input.name : session.inputs()[position]->name;
    const Result::Role role = input.initial_state ? Result::Role::state : Result::Role::input;
    const auto found = std::ranges::find_if(
        all, [&](const Result& result) { return result.role == role && result.name == name; });
    if (found == all.end()) fail("the library does not update '", name, "'");
    ordered.push_back({name, role, row_major_copy(found->value.view())});
  }
  return ordered;
}

// The interpreter's tensor, in the caller's type of that result.
Result like(const Result& result, const TensorData& plain) {
  const TensmithTensor view = result.value.view();
  Array array(view.dtype, {plain.sizes.begin(), plain.sizes.begin() + view.rank});
  std::copy_n(plain.bytes.get(), array.bytes().size(), array.bytes().data());
  return {result.name, result.role, std::move(array)};
}

class Examiner {
 public:
  Examiner(const Graph& graph, Session& session, const Calls& calls, const CompileOptions& options)
      : plain_(graph), session_(session), calls_(calls), compile_(compiler_for(options)) {
    for (const Input& input : plain_.outer.inputs) {
      if (input.initial_state) states_.push_back(input.name);
    }
  }

  Results after(size_t count) { return calls_.make_first(count, session_, states_); }

  Examination of_call(size_t call) {
    const Region& body = plain_.graph->body();
    const Results before = after(call - 1);
    auto state = before.end() - std::ssize(states_);
    const Case subject{plain_.graph, plain_inputs(plain_, calls_.inputs[call - 1], [&](size_t i) {
                         return plain_copy((state++)->value.view(), body.arguments[i].type());
                       })};
    Examination found{.call = call, .results = in_order_of(plain_.outer, after(call), session_)};
    Tensors results;
    for (const Value output : body.results) {
      results.push_back(plain_copy(found.results[results.size()].value.view(), output.type()));
    }
    found.diagnosis = diagnose(subject, results, compile_);
    for (size_t i = 0; i < results.size(); ++i) {
      found.expected.push_back(like(found.results[i], found.diagnosis.expected[i]));
    }
    return found;
  }

 private:
  PlainGraph plain_;
  Session& session_;
  const Calls& calls_;
  Compile compile_;
  std::vector<std::string> states_;
};

}  // namespace

Examination examine(const Graph& graph, Session& session, const Calls& calls,
                    const CompileOptions& compiling) {
  Examiner examiner(graph, session, calls, compiling);
  Examination first = examiner.of_call(1);
  size_t last = calls.inputs.size();
  if (last == 1 || first.diagnosis.verdict != Diagnosis::Verdict::agrees) return first;
  if (has_nans(examiner.after(last))) {
    for (size_t clean = 1; last - clean > 1;) {
      const size_t middle = (clean + last) / 2;
      (has_nans(examiner.after(middle)) ? last : clean) = middle;
    }
  }
  return examiner.of_call(last);
}

}  // namespace tensmith::tools
