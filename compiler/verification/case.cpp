#include "compiler/verification/case.h"

#include <algorithm>

#include "compiler/arrays/array.h"
#include "compiler/compile.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "passes/expand_composites.h"
#include "passes/lower_complex.h"
#include "passes/lower_narrow.h"
#include "passes/lower_random.h"
#include "passes/lower_scan.h"

namespace tensmith::verification {
namespace {

TensorData copy_of(DType dtype, Ints sizes, const void* bytes) {
  TensorData copy = TensorData::zeros(dtype, std::move(sizes));
  std::copy_n(static_cast<const std::byte*>(bytes), copy.byte_size(),
              const_cast<std::byte*>(copy.bytes.get()));
  return copy;
}

Tensors call(const TensmithModel* model, const std::vector<Output>& outputs,
             const std::vector<Type>& types, Tensors inputs) {
  std::vector<TensmithTensor> views;
  for (TensorData& input : inputs) {
    input = copy_of(input.dtype, input.sizes, input.bytes.get());  // aligned, and free to update
    views.push_back(
        {.data = const_cast<std::byte*>(input.bytes.get()),
         .dtype = static_cast<int32_t>(tensmith_input(model, 0, std::ssize(views))->dtype),
         .rank = static_cast<int32_t>(input.sizes.size()),
         .sizes = input.sizes.data()});
  }
  TensmithError error;
  TensmithInstance* created = nullptr;
  if (tensmith_instance_create(model, &created, &error) != TENSMITH_OK) fail(error.message);
  const std::shared_ptr<TensmithInstance> instance(created, tensmith_instance_destroy);
  std::vector<TensmithTensor> returned(tensmith_entry(model, 0)->output_count);
  if (tensmith_call(created, 0, views.data(), std::ssize(views), returned.data(),
                    std::ssize(returned), nullptr, &error) != TENSMITH_OK) {
    fail(error.message);
  }

  Tensors results;
  auto next = returned.begin();
  for (const Output& output : outputs) {
    if (output.updates_input) {
      results.push_back(inputs[*output.updates_input]);
      continue;
    }
    const TensmithTensor& tensor = *next++;
    results.push_back(copy_of(types[results.size()].dtype,
                              {tensor.sizes, tensor.sizes + tensor.rank}, tensor.data));
  }
  return results;
}

}  // namespace

PlainGraph::PlainGraph(const Graph& source) {
  Graph lowered = lower_random(source);
  if (holds_complex(lowered)) lowered = lower_complex(lower_scan(expand_composites(lowered)));
  if (holds_narrow(lowered)) lowered = lower_narrow(expand_composites(lowered));
  outer = lowered.signature();

  const auto plain_name = [](const std::string& name) {
    return name == kRandomState ? "seed and counter" : name;
  };
  Graph plain;
  plain.reserve_symbols_of(lowered);
  Values inputs;
  for (const Value input : lowered.body().arguments) {
    inputs.push_back(plain.add_input({plain_name(outer.inputs[input.index].name)}, input.type()));
  }
  const Values results = inline_region(plain, lowered.body(), inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    plain.add_output({plain_name(outer.outputs[i].name), outer.outputs[i].updates_input},
                     results[i]);
  }
  graph = std::make_shared<Graph>(std::move(plain));
}

Compile compiler_for(const CompileOptions& options) {
  return [options](const Graph& graph) -> Run {
    return [model = compile(graph, options).load().model, outputs = graph.signature().outputs,
            types = types_of(graph.body().results)](const Tensors& inputs) {
      return call(model.get(), outputs, types, inputs);
    };
  };
}

void CaseWatcher::see_predicate(const Node& /*node*/, const interpreter::Shadowed& /*predicate*/) {
  if (std::chrono::steady_clock::now() - start_ > subject_.patience) {
    fail("the interpreter did not finish a loop in ", subject_.patience.count(), " s");
  }
}

Tensors CaseWatcher::call_routine(const interpreter::Step& step) {
  const auto fixed = [&](const Exprs& exprs) {
    return to_exprs(evaluate_all(exprs, step.value_of));
  };
  Graph graph;
  Values operands;
  for (const interpreter::Shadowed& operand : step.operands) {
    operands.push_back(graph.add_input({concat("x", operands.size())}, operand.value.type()));
  }
  std::vector<Type> types = step.node.types;
  for (Type& type : types) type.shape = fixed(type.shape);
  RoutineCall routine = RoutineCall::of(step.node.attributes);
  routine.integers = fixed(routine.integers);
  for (Expr* expr : {&routine.tasks, &routine.scratch, &routine.cycles}) {
    *expr = step.value_of(*expr);
  }
  for (const Value result : prims::routine(routine, operands, types)) {
    graph.add_output({concat("y", result.index)}, result);
  }
  Run& run = runs_[to_string(graph)];
  if (!run) run = compile_(graph);
  return run(values_of(step.operands));
}

}  // namespace tensmith::verification
