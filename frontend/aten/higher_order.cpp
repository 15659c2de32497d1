// The calls that take a graph: control flow, and the wrappers that change a mode around a block.
#include <algorithm>
#include <array>

#include "frontend/aten/block_lowering.h"
#include "ir/builder.h"
#include "ir/limits.h"
#include "ir/lists.h"
#include "ops/movement.h"
#include "ops/shapes.h"
#include "ops/views.h"
#include "passes/autodiff/autodiff.h"

namespace tensmith::aten {
namespace {

// Restates the leading values under the sizes of `types`, which they are checked to have.
Values conform(Values values, const std::vector<Type>& types) {
  if (values.size() < types.size())
    fail("expected ", types.size(), " results, not ", values.size());
  for (size_t i = 0; i < types.size(); ++i) {
    const auto message = [&] {
      return concat("control flow must keep one type for each result, but gives both ",
                    to_string(types[i]), " and ", to_string(values[i].type()));
    };
    if (values[i].rank() != types[i].rank()) fail(message());
    for (int64_t axis = 0; axis < values[i].rank(); ++axis) {
      ops::agree(values[i].graph(), values[i].size(axis), types[i].shape[axis], message);
    }
    values[i] = ops::restate(values[i], types[i].shape);
  }
  return values;
}

Value to_predicate(Value x) { return prims::convert(prims::reshape(x, {}), DType::boolean); }

captured::Argument::List arguments_from(const captured::Call& call, size_t first) {
  return part(call.arguments, std::min(first, call.arguments.size()));
}

// PyTorch names a size that depends on data u0, u1 and so on.
bool has_size_from_data(const captured::Layout& layout) {
  return std::ranges::any_of(layout.sizes, [](const Expr& size) {
    return std::ranges::any_of(symbols_of(size),
                               [](const Expr& symbol) { return symbol.name().starts_with('u'); });
  });
}

}  // namespace

const captured::Block& BlockLowering::block_of(const Argument& argument, size_t argument_count) {
  const auto* block = std::get_if<std::shared_ptr<const captured::Block>>(&argument.value);
  if (block == nullptr) fail("expected a graph");
  if ((*block)->arguments.size() != argument_count) {
    fail("a graph of ", (*block)->arguments.size(), " arguments is given ", argument_count);
  }
  return **block;
}

Expr BlockLowering::agree_on_length(Values& stacked) {
  if (stacked.empty()) fail("a scan or a map needs a tensor to run along");
  stacked = ops::agree_on_axis(stacked, 0,
                               [] { return "the tensors of a scan or a map differ in length"; });
  return stacked.front().size(0);
}

// Where the branches differ in their sizes, a cond of its own first finds those of the one that
// runs. Otherwise this gives nothing.
std::vector<Type> BlockLowering::types_of_chosen_branch(const Call& call, Value predicate,
                                                        const std::vector<Frozen>& operands) {
  if (std::ranges::none_of(call.results, [&](const std::string& name) {
        return block_.layouts.contains(name) && has_size_from_data(layout(name));
      })) {
    return {};
  }
  std::array<std::vector<Type>, 2> types;
  const auto sizes_of = [&](size_t branch) {
    types[branch] = types_of(lower_region(argument(call, branch + 1), {}, operands));
    Values sizes;
    for (const Type& type : types[branch]) {
      for (const Expr& size : type.shape)
        sizes.push_back(prims::sizes(graph_, DType::i64, {}, {size}));
    }
    return sizes;
  };
  const Values sizes =
      prims::cond(predicate, [&] { return sizes_of(0); }, [&] { return sizes_of(1); });
  auto next = sizes.begin();
  for (size_t i = 0; i < types[0].size(); ++i) {
    Shape& shape = types[0][i].shape;
    if (i >= types[1].size() || shape.size() != types[1][i].shape.size())
      fail("the branches of a cond must give tensors of the same ranks");
    for (size_t axis = 0; axis < shape.size(); ++axis, ++next) {
      if (shape[axis] != types[1][i].shape[axis]) shape[axis] = prims::bind(*next, {.low = 0});
    }
  }
  return types[0];
}

void BlockLowering::lower_cond(const Call& call) {
  const Value predicate = to_predicate(to_tensor(meaning(argument(call, 0))));
  const std::vector<Frozen> operands = freeze(argument(call, 3));
  std::vector<Type> types = types_of_chosen_branch(call, predicate, operands);
  const auto branch = [&](size_t position) {
    Values results = conform(lower_region(argument(call, position), {}, operands), types);
    types = types_of(results);
    return results;
  };
  define_region_results(
      call, prims::cond(predicate, [&] { return branch(1); }, [&] { return branch(2); }));
}

void BlockLowering::lower_while_loop(const Call& call) {
  const Values initial = read_all(argument(call, 2));
  const std::vector<Frozen> others = freeze(argument(call, 3));
  if (initial.empty()) fail("a while_loop needs a value to carry");
  const auto proceed = [&](const Values& carried) {
    const Values results = lower_region(argument(call, 0), carried, others);
    if (results.size() != 1) fail("the condition of a while_loop must give one value");
    return to_predicate(results.front());
  };
  const auto step = [&](const Values& carried) {
    return conform(lower_region(argument(call, 1), carried, others), types_of(initial));
  };
  define_region_results(call, prims::while_loop(initial, proceed, step));
}

void BlockLowering::lower_scan(const Call& call) {
  const Values initial = read_all(argument(call, 1));
  Values stacked = read_all(argument(call, 2));
  const std::vector<Frozen> others = freeze(argument(call, 3));
  const Expr length = agree_on_length(stacked);
  const auto step = [&](const Values& arguments) {
    return conform(lower_region(argument(call, 0), arguments, others), types_of(initial));
  };
  define_region_results(call, prims::scan(graph_, length, initial, stacked, step));
}

void BlockLowering::lower_map(const Call& call) {
  Values stacked = read_all(argument(call, 1));
  const std::vector<Frozen> others = freeze(argument(call, 2));
  const Expr length = agree_on_length(stacked);
  const auto step = [&](const Values& slices) {
    return lower_region(argument(call, 0), slices, others);
  };
  define_region_results(call, prims::scan(graph_, length, {}, stacked, step));
}

// In order, which is one of the ways that an associative function allows.
void BlockLowering::lower_associative_scan(const Call& call) {
  Values rest = read_all(argument(call, 1));
  const std::vector<Frozen> others = freeze(argument(call, 2));
  agree_on_length(rest);
  Values first;
  for (Value& x : rest) {
    first.push_back(ops::select(x, 0, 0));
    x = ops::slice(x, 0, 1, {});
  }
  const auto step = [&](const Values& pair) {
    const Values totals = conform(lower_region(argument(call, 0), pair, others), types_of(first));
    return joined(totals, totals);
  };
  Values results = part(prims::scan(graph_, rest[0].size(0), first, rest, step), first.size());
  for (size_t i = 0; i < first.size(); ++i)
    results[i] = ops::cat({ops::unsqueeze(first[i], 0), results[i]}, 0);
  define_region_results(call, results);
}

size_t BlockLowering::lower_vmap(std::span<const Call> calls) {
  const auto is = [](const Call& call, std::string_view name) {
    return call.target == concat(kFunctorch, name);
  };
  if (is(calls[0], "lazy_load_decompositions")) return 1;
  if (!is(calls[0], "_vmap_increment_nesting"))
    fail(calls[0].target, " is not supported; of torch.func, only vmap is");
  const auto* randomness = std::get_if<std::string>(&argument(calls[0], 1).value);
  if (randomness != nullptr && *randomness == "different")
    fail("vmap with randomness='different' is not supported");

  std::vector<Call> entries, body, exits;
  size_t count = 1;
  for (int depth = 0;; ++count) {
    if (count == calls.size()) fail("a vmap has no end");
    const Call& call = calls[count];
    if (is(call, "_vmap_increment_nesting") && ++depth >= limits::kRegionDepth) {
      fail("vmaps are nested more than ", limits::kRegionDepth, " deep");
    }
    if (is(call, "_vmap_decrement_nesting") && depth-- == 0) break;
    const bool enters = depth == 0 && is(call, "_add_batch_dim");
    const bool leaves = depth == 0 && is(call, "_remove_batch_dim");
    (enters ? entries : (leaves ? exits : body)).push_back(call);
  }
  Reads inside = count_reads(calls.first(count));
  for (const Call& call : body) {
    for (const std::string& name : call.results) {
      if (block_.layouts.contains(name) && reads_.contains(name) &&
          reads_.at(name) > inside[name]) {
        fail("a vmap must map all of its results; out_dims=None is not supported");
      }
    }
  }
  const auto axis_at = [&](const Call& call, size_t position) {
    const Expr axis = to_integer(number(argument(call, position)));
    if (!axis.is_constant()) fail("the axis of a vmap must be fixed, not ", to_string(axis));
    return axis.constant();
  };
  Values inputs;
  std::vector<std::optional<int64_t>> axes;
  for (const Call& entry : entries) {
    inputs.push_back(tensors_.read(tensor(argument(entry, 0))));
    axes.emplace_back(axis_at(entry, 1));
  }
  std::vector<bool> is_view;  // of an argument
  const auto function = [&](const Values& example) {
    // No value of the body may be left in the tensors around it.
    const Tensors outside = tensors_;
    tensors_.freeze_all();
    for (size_t i = 0; i < entries.size(); ++i)
      define_tensor(entries[i].results.at(0), example[i], Tensors::Access::read_only);
    lower_calls(body);
    Values results;
    for (const Call& exit : exits) {
      results.push_back(tensors_.read(tensor(argument(exit, 0))));
      is_view.push_back(tensors_.is_frozen(tensor(argument(exit, 0))));
    }
    tensors_ = outside;
    return results;
  };
  const Values results = autodiff::vmap(function, inputs, axes);
  for (size_t i = 0; i < exits.size(); ++i) {
    const Tensor result = define_tensor(exits[i].results.at(0),
                                        ops::movedim(results[i], {0}, {axis_at(exits[i], 3)}));
    if (!is_view[i]) continue;
    tensors_.freeze(result);
    for (const Call& entry : entries) tensors_.freeze(tensor(argument(entry, 0)));
  }
  return count + 1;
}

void BlockLowering::lower_subgraph(const Call& call) {
  const bool is_named = call.target == "higher_order.invoke_subgraph";
  inline_block(call, 0, is_named ? arguments_from(call, 2) : elements(argument(call, 1)));
}

void BlockLowering::lower_grad_mode(const Call& call) {
  const bool outer = tensors_.set_grad_enabled(truth(graph_, number(argument(call, 0))) != Expr(0));
  inline_block(call, 1, arguments_from(call, 2));
  tensors_.set_grad_enabled(outer);
}

void BlockLowering::lower_autocast(const Call& call) {
  const auto* dtype = std::get_if<DType>(&argument(call, 1).value);
  const bool is_enabled = truth(graph_, number(argument(call, 2))) != Expr(0);
  const Argument::List given = arguments_from(call, 5);
  const auto* device = std::get_if<std::string>(&argument(call, 0).value);
  const bool applies = std::ranges::any_of(
      block_of(argument(call, 4), given.size()).layouts,
      [&](const auto& entry) { return device == nullptr || entry.second.device == *device; });
  const std::optional<DType> outer = autocast_;
  if (applies) autocast_.reset();
  if (applies && is_enabled) autocast_ = dtype != nullptr ? *dtype : DType::bf16;
  inline_block(call, 4, given);
  autocast_ = outer;
}

void BlockLowering::inline_block(const Call& call, size_t position, const Argument::List& given) {
  const captured::Block& block = block_of(argument(call, position), given.size());
  BlockLowering inner(model_, block, graph_, tensors_);
  inner.autocast_ = autocast_;
  for (size_t i = 0; i < block.arguments.size(); ++i) {
    inner.define(block.arguments[i], meaning(given[i]));
  }
  const Meanings results = inner.run();
  // A block that is there only for its writes has no named results.
  if (!call.results.empty()) define_results(call, results);
}

std::vector<BlockLowering::Frozen> BlockLowering::freeze(const Argument& list) {
  std::vector<Frozen> frozen;
  for (const Meaning& element : meanings(list)) {
    const auto* number = std::get_if<Number>(&element);
    frozen.push_back(number != nullptr ? Frozen(*number) : Frozen(to_tensor(element)));
  }
  return frozen;
}

Values BlockLowering::read_all(const Argument& list) {
  Values values;
  for (const Meaning& element : meanings(list)) values.push_back(to_tensor(element));
  return values;
}

Values BlockLowering::lower_region(const Argument& block, const Values& arguments,
                                   const std::vector<Frozen>& others) {
  std::vector<Frozen> all(arguments.begin(), arguments.end());
  all.insert(all.end(), others.begin(), others.end());
  const captured::Block& body = block_of(block, all.size());
  BlockLowering inner(model_, body, graph_, tensors_);
  inner.autocast_ = autocast_;
  for (size_t i = 0; i < all.size(); ++i) {
    const std::string& name = body.arguments[i];
    const auto* value = std::get_if<Value>(&all[i]);
    if (value != nullptr && body.layouts.contains(name)) {
      inner.define_tensor(name, *value, Tensors::Access::read_only);
    } else {
      inner.define(name, value != nullptr ? item(*value, {}) : std::get<Number>(all[i]));
    }
  }
  Values results;
  for (const Meaning& result : inner.run()) results.push_back(to_tensor(result));
  return results;
}

void BlockLowering::define_region_results(const Call& call, const Values& results) {
  Meanings defined;
  for (size_t i = 0; i < results.size(); ++i) {
    if (i < call.results.size() && block_.layouts.contains(call.results[i])) {
      defined.emplace_back(add_result(call, i, results[i]));
    } else {
      defined.push_back(results[i].rank() == 0 ? item(results[i], {}) : Meaning());
    }
  }
  define_results(call, defined);
}

}  // namespace tensmith::aten
