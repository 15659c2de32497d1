#include "api/executable.h"

#include <absl/cleanup/cleanup.h>

#include <cstdlib>

#include "ir/error.h"
#include "ir/text.h"
#include "runtime/memory.h"
#include "runtime/pool.h"

namespace tensmith::api {
namespace {

static_assert(static_cast<int>(DType::c128) + TENSMITH_BOOL == TENSMITH_C128);

// Not the runtime's allocator, which maps each large block anew: malloc reuses them.
constexpr TensmithAllocator kAllocator = {sizeof kAllocator, nullptr,
                                          [](void* /*self*/, size_t bytes, size_t alignment) {
                                            return std::aligned_alloc(
                                                alignment, runtime::round_up(bytes, alignment));
                                          },
                                          [](void* /*self*/, void* data) { std::free(data); }};

// Each call of a graph that draws random numbers takes one value of the counter.
struct Generator {
  std::mutex mutex;
  uint64_t seed = 0;
  uint64_t counter = 0;
} generator;

TensmithTensor view_of(const Tensor& tensor) {
  const TensorState& state = Access::state(tensor);
  return {.data = state.writable_bytes(),
          .dtype = static_cast<int32_t>(state.data.dtype) + TENSMITH_BOOL,
          .rank = static_cast<int32_t>(state.data.sizes.size()),
          .sizes = state.data.sizes.data()};
}

Tensor adopt(const TensmithTensor& output) {
  return Access::concrete(
      {.dtype = static_cast<DType>(output.dtype - TENSMITH_BOOL),
       .sizes = {output.sizes, output.sizes + output.rank},
       .bytes = {static_cast<std::byte*>(output.data), [](std::byte* data) { std::free(data); }}});
}

Values build_under(std::string_view name, Trace& trace, absl::FunctionRef<Values(Trace&)> build) {
  Graph& graph = trace.graph();
  const absl::Cleanup restore = [&graph, outer = graph.origin()] { graph.set_origin(outer); };
  graph.set_origin(std::make_shared<const Origin>(Origin{std::string(name)}));
  return build(trace);
}

}  // namespace

Executable::Executable(const Graph& graph, const CompileOptions& options)
    : model_(compile(graph, options).load().model) {
  for (const Output& output : graph.signature().outputs) {
    if (output.updates_input) updated_inputs_.emplace_back(output.name, *output.updates_input);
  }
}

Executable::Instance Executable::take_instance() const {
  const std::scoped_lock lock(idle_mutex_);
  if (idle_.empty()) {
    TensmithInstance* instance = nullptr;
    TensmithError error;
    if (tensmith_instance_create(model_.get(), &instance, &error)) fail(error.message);
    return {instance, tensmith_instance_destroy};
  }
  Instance instance = std::move(idle_.back());
  idle_.pop_back();
  return instance;
}

Tensors Executable::run(const Tensors& inputs) const {
  std::unique_lock turn(update_mutex_, std::defer_lock);
  if (!updated_inputs_.empty()) turn.lock();
  Instance instance = take_instance();
  const absl::Cleanup put_back = [&] {
    const std::scoped_lock lock(idle_mutex_);
    idle_.push_back(std::move(instance));
  };
  // The random counter is the only state that such a graph can have.
  if (tensmith_state(model_.get(), 0) != nullptr) {
    const std::scoped_lock lock(generator.mutex);
    tensmith_seed(instance.get(), generator.seed, generator.counter++);
  }

  std::vector<TensmithTensor> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), view_of);
  std::vector<TensmithTensor> outputs(tensmith_entry(model_.get(), 0)->output_count);
  const TensmithContext context = {sizeof context, runtime::shared_pool(), &kAllocator};
  TensmithError error;
  if (tensmith_call(instance.get(), 0, views.data(), std::ssize(views), outputs.data(),
                    std::ssize(outputs), &context, &error)) {
    fail(error.message);
  }
  for (const UpdatedInput& input : updated_inputs_) ++Access::state(inputs[input.position]).version;
  Tensors results(outputs.size());
  std::ranges::transform(outputs, results.begin(), adopt);
  return results;
}

Tensors perform(std::string_view name, absl::FunctionRef<Values(Trace&)> build) {
  if (Trace* trace = Trace::current()) return trace->wrap(build_under(name, *trace, build));

  const TracedGraph traced = [&] {
    Trace trace;
    return trace.finish(build_under(name, trace, build), Captures::inputs);
  }();
  // Never destroyed, since the destructors of a program's own statics may still use it.
  static auto& compiled = *new Cache<Executable>();
  const std::string key = to_string(traced.graph);
  std::shared_ptr<const Executable> executable = compiled.find(key);
  if (executable == nullptr) {
    executable = std::make_shared<const Executable>(traced.graph);
    compiled.store(key, executable);
  }
  return executable->run(traced.captured);
}

}  // namespace tensmith::api

void tensmith::manual_seed(uint64_t seed) {
  if (api::Trace::current() != nullptr) {
    fail("manual_seed cannot be called in a traced function, which runs only once; call it before");
  }
  const std::scoped_lock lock(api::generator.mutex);
  api::generator.seed = seed;
  api::generator.counter = 0;
}
