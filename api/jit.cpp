#include "tensmith/jit.h"

#include <absl/container/flat_hash_set.h>

#include "api/executable.h"
#include "compiler/native_preparations.h"
#include "ir/error.h"

namespace tensmith::detail {
namespace {

using api::Captures;
using api::Trace;

// A function, compiled for one signature.
struct Specialization {
  api::Executable executable;
  Tensors captured;
  std::vector<api::Snapshot> snapshots;
  std::shared_ptr<const void> tree;
  absl::flat_hash_set<const TensorState*> all_captures;  // be they inputs or compiled in

  Specialization(api::TracedGraph traced, const CompileOptions& options,
                 std::shared_ptr<const void> returned)
      : executable(traced.graph, options),
        captured(std::move(traced.captured)),
        snapshots(std::move(traced.snapshots)),
        tree(std::move(returned)) {
    for (const Tensor& tensor : captured) all_captures.insert(&Access::state(tensor));
    for (const api::Snapshot& each : snapshots) all_captures.insert(&Access::state(each.tensor));
  }

  bool is_stale() const { return std::ranges::any_of(snapshots, &api::Snapshot::is_stale); }

  // Inside the function the two would be separate values, and only one would see the update.
  void refuse_updates_of_captures(const Tensors& arguments) const {
    for (const auto& [name, position] : executable.updated_inputs()) {
      if (position >= arguments.size()) continue;
      if (!all_captures.contains(&Access::state(arguments[position]))) continue;
      fail("the function assigns to its argument '", name,
           "', and also captures that tensor; use it in only one of the two ways");
    }
  }
};

struct DynamicAxis {
  int argument = 0;
  int64_t axis = 0;
  Expr size;
};

std::vector<DynamicAxis> dynamic_axes(const std::vector<DynamicDim>& dims) {
  std::vector<DynamicAxis> axes;
  absl::flat_hash_map<std::string, Bounds> known;
  for (const DynamicDim& dim : dims) {
    const std::string name = dim.name.empty() ? concat("size", axes.size()) : dim.name;
    if (dim.min < 0 || dim.min > dim.max) {
      fail("the dynamic size '", name, "' cannot range from ", dim.min, " to ", dim.max);
    }
    const Bounds bounds = {dim.min, dim.max};
    if (known.emplace(name, bounds).first->second != bounds) {
      fail("the dynamic size '", name, "' is given two different ranges");
    }
    axes.push_back({dim.argument, dim.axis, Expr::symbol(name, bounds)});
  }
  return axes;
}

std::vector<Type> argument_types(const Flat& arguments, const std::vector<DynamicAxis>& dynamic) {
  std::vector<Type> types;
  types.reserve(arguments.tensors.size());
  for (const Tensor& tensor : arguments.tensors) types.push_back(Access::state(tensor).type());
  for (const auto& [argument, axis, size] : dynamic) {
    if (argument < 0 || argument >= std::ssize(arguments.ends)) {
      fail("argument ", argument, " is marked as dynamic, but the call has ", arguments.ends.size(),
           " arguments");
    }
    const size_t begin = argument == 0 ? 0 : arguments.ends[argument - 1];
    for (Type& type : std::span(types).subspan(begin, arguments.ends[argument] - begin)) {
      if (axis < -type.rank() || axis >= type.rank()) {
        fail("axis ", axis, " of argument ", argument, " is marked as dynamic, but that holds ",
             to_string(type));
      }
      type.shape[axis < 0 ? axis + type.rank() : axis] = size;
    }
  }
  return types;
}

std::string key_of(const Flat& arguments, const std::vector<Type>& types) {
  Places key{.structure = arguments.structure};
  for (const Type& type : types) {
    key.note(type.dtype);
    key.note(type.rank());
    for (const Expr& size : type.shape) key.note(size.is_constant() ? size.constant() : -1);
  }
  return std::move(key.structure);
}

// Outside a trace, a traced tensor is one that escaped, or another thread's. Reading tells which.
void require_concrete(const Tensors& tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.is_traced()) Trace().read(tensor);
  }
}

}  // namespace

struct JitCache::State {
  std::vector<DynamicAxis> dynamic;
  CompileOptions options;
  api::Cache<Specialization> compiled;
  std::mutex tracing;  // the function runs on one thread at a time
  // Compiling captured tensors in gives faster code, until one of them turns out to change.
  Captures captures = Captures::parameters;

  static std::pair<api::TracedGraph, std::shared_ptr<const void>> trace(
      const std::vector<Type>& types, Traceable function, Captures captures) {
    Trace trace;
    Tensors inputs;
    inputs.reserve(types.size());
    for (const Type& type : types) inputs.push_back(trace.add_input(type));
    const JitResult result = function(inputs);
    return {trace.finish(trace.read(result.tensors), captures), result.tree};
  }

  std::shared_ptr<const Specialization> specialize(const Flat& arguments, Traceable function) {
    const std::vector<Type> types = argument_types(arguments, dynamic);
    const std::string key = key_of(arguments, types);
    std::shared_ptr<const Specialization> found = compiled.find(key);
    if (found != nullptr && !found->is_stale()) return found;

    const std::scoped_lock lock(tracing);
    found = compiled.find(key);
    if (found != nullptr && !found->is_stale()) return found;
    if (!runs_here(find_target(options.target))) {
      fail("this machine cannot run code for ", options.target,
           "; such a function can only be saved");
    }
    if (found != nullptr) captures = Captures::pristine_parameters;
    auto [traced, tree] = trace(types, function, captures);
    found = std::make_shared<const Specialization>(std::move(traced), options, std::move(tree));
    compiled.store(key, found);
    return found;
  }
};

JitCache::JitCache(const JitOptions& options) : state_(std::make_shared<State>()) {
  state_->dynamic = dynamic_axes(options.dynamic);
  state_->options = {.target = options.target, .dump = options.dump};
}

JitResult JitCache::call(const Flat& arguments, Traceable function) const {
  if (Trace* trace = Trace::current()) {
    // As outside a trace, writing to a result leaves the arguments and the captures alone.
    const JitResult result = function(arguments.tensors);
    return {trace->wrap(trace->read(result.tensors)), result.tree};
  }
  require_concrete(arguments.tensors);
  const std::shared_ptr<const Specialization> found = state_->specialize(arguments, function);
  found->refuse_updates_of_captures(arguments.tensors);
  Tensors inputs = arguments.tensors;
  inputs.insert(inputs.end(), found->captured.begin(), found->captured.end());
  return {found->executable.run(inputs), found->tree};
}

void JitCache::save(const std::string& library, const Flat& arguments, Traceable function) const {
  if (Trace::current() != nullptr) fail("a function cannot be saved while another is traced");
  require_concrete(arguments.tensors);
  const std::scoped_lock lock(state_->tracing);
  const auto [traced, tree] = State::trace(argument_types(arguments, state_->dynamic), function,
                                           Captures::parameters_and_state);
  compile(traced.graph, state_->options).save(library);
}

void require_unchanged(const Tensors& arguments, const Tensors& afterwards) {
  if (std::ranges::equal(arguments, afterwards, &Tensor::is_same)) return;
  fail(
      "a jitted function gave one of its arguments another tensor with `=`, which its caller "
      "cannot see; return the new tensor, or write it in place with `assign`");
}

void append(Flat& flat, const Places& places) {
  for (const Tensor* tensor : places.tensors) flat.tensors.push_back(*tensor);
  flat.structure += places.structure;
  flat.ends.push_back(flat.tensors.size());
}

void fill(const Places& places, const Tensors& tensors) {
  if (places.tensors.size() != tensors.size()) {
    bug("a tree of ", places.tensors.size(), " tensors is filled with ", tensors.size());
  }
  for (size_t i = 0; i < tensors.size(); ++i) *places.tensors[i] = tensors[i];
}

void require_same_structure(const Flat& expected, const Flat& given, const char* role) {
  if (given.tensors.size() != expected.tensors.size()) {
    fail(role, " holds ", given.tensors.size(), " tensors, but must hold ",
         expected.tensors.size());
  }
  if (given.structure != expected.structure) {
    fail(role, " has other lengths, keys or constants than it must; only its tensors may differ");
  }
}

}  // namespace tensmith::detail
