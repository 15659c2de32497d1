// The calls that are no pure function of tensors: sizes, assertions, as_strided and control flow.
#include <absl/container/flat_hash_map.h>

#include "frontend/aten/block_lowering.h"
#include "frontend/aten/strides.h"
#include "ir/builder.h"
#include "ops/derivatives.h"
#include "ops/shapes.h"

namespace tensmith::aten {
namespace {

bool is_none(const captured::Argument& argument) {
  return std::holds_alternative<std::monostate>(argument.value);
}

const captured::Block& block_of(const captured::Argument& argument, size_t argument_count) {
  const auto* block = std::get_if<std::shared_ptr<const captured::Block>>(&argument.value);
  if (block == nullptr) fail("expected a graph");
  if ((*block)->arguments.size() != argument_count) {
    fail("a graph of ", (*block)->arguments.size(), " arguments is given ", argument_count);
  }
  return **block;
}

size_t axis_of(const Expr& axis, Value x) {
  if (!axis.is_constant() || x.rank() == 0) {
    fail(to_string(x.type()), " has no axis ", to_string(axis));
  }
  return ops::wrap_axis(axis.constant(), x.rank());
}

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

}  // namespace

BlockLowering::Intrinsic BlockLowering::find_intrinsic(const std::string& target) {
  using Self = BlockLowering;
  static const absl::flat_hash_map<std::string, Intrinsic> table = {
      {"aten.sym_size.int", &Self::lower_size},
      {"aten.sym_numel.default", &Self::lower_element_count},
      {"aten.sym_stride.int", &Self::lower_stride},
      {"aten.sym_storage_offset.default", &Self::lower_offset},
      {"aten.item.default", &Self::lower_item},
      {"aten._local_scalar_dense.default", &Self::lower_item},
      {"aten._assert_scalar.default", &Self::lower_assertion},
      {"aten._assert_async.default", &Self::lower_assertion},
      {"aten._assert_async.msg", &Self::lower_assertion},
      {"aten.sym_constrain_range.default", &Self::lower_range_constraint},
      {"aten.sym_constrain_range_for_size.default", &Self::lower_range_constraint},
      {"aten._assert_tensor_metadata.default", &Self::lower_metadata_assertion},
      {"aten.as_strided.default", &Self::lower_as_strided},
      {"aten.as_strided_.default", &Self::lower_as_strided},
      {"higher_order.cond", &Self::lower_cond},
      {"higher_order.while_loop", &Self::lower_while_loop},
      {"higher_order.scan", &Self::lower_scan},
      {"higher_order.wrap_with_set_grad_enabled", &Self::lower_grad_mode},
      {"higher_order.wrap_with_autocast", &Self::lower_autocast},
  };
  const auto entry = table.find(target);
  return entry == table.end() ? nullptr : entry->second;
}

void BlockLowering::lower_size(const Call& call) {
  const Value x = tensors_.read(tensor(argument(call, 0, "self")));
  const size_t axis = axis_of(to_integer(number(argument(call, 1, "dim"))), x);
  define_results(call, {Number(x.shape()[axis])});
}

void BlockLowering::lower_element_count(const Call& call) {
  const Value x = tensors_.read(tensor(argument(call, 0, "self")));
  define_results(call, {Number(x.type().element_count())});
}

void BlockLowering::lower_stride(const Call& call) {
  const Argument& self = argument(call, 0, "self");
  const Value x = tensors_.read(tensor(self));
  const size_t axis = axis_of(to_integer(number(argument(call, 1, "dim"))), x);
  define_results(call,
                 {Number(in_actual_sizes(layout(self).strides[axis], layout(self), x.shape()))});
}

void BlockLowering::lower_offset(const Call& call) {
  const Argument& self = argument(call, 0, "self");
  const Value x = tensors_.read(tensor(self));
  define_results(call, {Number(in_actual_sizes(layout(self).offset, layout(self), x.shape()))});
}

void BlockLowering::lower_item(const Call& call) {
  const auto range = block_.ranges.find(call.results.empty() ? "" : call.results.front());
  define_results(call, {item(ops::detach(tensors_.read(tensor(argument(call, 0, "self")))),
                             range == block_.ranges.end() ? Bounds{} : range->second)});
}

void BlockLowering::lower_assertion(const Call& call) {
  const Meaning subject = meaning(argument(call, 0, "self"));
  const auto* given = std::get_if<Number>(&subject);
  const Number condition = given != nullptr ? *given : item(to_tensor(subject), {});
  const auto* message = std::get_if<std::string>(&argument(call, 1, "assert_msg").value);
  prims::check(graph_, truth(graph_, condition),
               message != nullptr ? *message : "an assertion of the model failed");
}

void BlockLowering::lower_range_constraint(const Call& call) {
  const Expr size = to_integer(number(argument(call, 0, "size")));
  const auto require_at_most = [&](const Expr& a, const Expr& b) {
    prims::check(graph_, ops::is_at_most(a, b),
                 "a size is outside the range that the model allows");
  };
  if (call.target.find("for_size") != std::string::npos) require_at_most(0, size);
  if (const Argument& low = argument(call, 1, "min"); !is_none(low)) {
    require_at_most(to_integer(number(low)), size);
  }
  if (const Argument& high = argument(call, 2, "max"); !is_none(high)) {
    require_at_most(size, to_integer(number(high)));
  }
}

// Of what this can assert, only the type means anything in a compiled model.
void BlockLowering::lower_metadata_assertion(const Call& call) {
  const Value x = tensors_.read(tensor(argument(call, 0, "a")));
  const auto* dtype = std::get_if<DType>(&argument(call, 3, "dtype").value);
  if (dtype != nullptr && *dtype != x.dtype()) {
    fail("expected a tensor of ", to_string(*dtype), ", but got ", to_string(x.type()));
  }
}

void BlockLowering::lower_as_strided(const Call& call) {
  const Argument& self = argument(call, 0, "self");
  const Tensor base = tensors_.base(tensor(self));
  const captured::Layout* base_layout = tensors_.base_layout(base);
  if (base_layout == nullptr) fail("the model does not record the strides that as_strided needs");
  const Value whole = tensors_.read(base);
  const auto actual = [&](const Expr& recorded) {
    return in_actual_sizes(recorded, *base_layout, whole.shape());
  };
  const Argument& given = argument(call, 3, "storage_offset");
  const Expr offset = is_none(given) ? actual(layout(self).offset - base_layout->offset)
                                     : to_integer(number(given)) - actual(base_layout->offset);
  View view = strided_view(*base_layout, integers(argument(call, 1, "size")),
                           integers(argument(call, 2, "stride")), offset);
  const Value value = view.take(whole);
  if (call.target == "aten.as_strided_.default") tensors_.require_restridable(tensor(self), value);
  define_results(call, {tensors_.add_view(base, std::move(view), value)});
}

void BlockLowering::lower_cond(const Call& call) {
  const Value predicate = to_predicate(to_tensor(meaning(argument(call, 0))));
  const std::vector<Frozen> operands = freeze(argument(call, 3));
  std::vector<Type> types;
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
  if (stacked.empty()) fail("a scan needs a tensor to run along");
  const Expr length = stacked.front().shape()[axis_of(0, stacked.front())];
  for (Value& x : stacked) {
    ops::agree(graph_, x.shape()[axis_of(0, x)], length,
               [] { return "the tensors of a scan differ in length"; });
    x = ops::restate_axis(x, 0, length);
  }
  const auto step = [&](const Values& arguments) {
    return conform(lower_region(argument(call, 0), arguments, others), types_of(initial));
  };
  define_region_results(call, prims::scan(graph_, length, initial, stacked, step));
}

void BlockLowering::lower_grad_mode(const Call& call) {
  const bool outer = tensors_.set_grad_enabled(truth(graph_, number(argument(call, 0))) != Expr(0));
  inline_block(call, 1);
  tensors_.set_grad_enabled(outer);
}

void BlockLowering::lower_autocast(const Call& call) {
  if (truth(graph_, number(argument(call, 2))) != Expr(0)) {
    fail("an enabled torch.autocast region is not supported; call run_decompositions({}) on the ",
         "exported program before saving it, which makes the casts explicit");
  }
  inline_block(call, 4);
}

void BlockLowering::inline_block(const Call& call, size_t position) {
  const size_t first = std::min(position + 1, call.arguments.size());
  const captured::Block& block = block_of(argument(call, position), call.arguments.size() - first);
  BlockLowering inner(model_, block, graph_, tensors_);
  for (size_t i = 0; i < block.arguments.size(); ++i) {
    inner.define(block.arguments[i], meaning(call.arguments[first + i]));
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
    const auto recorded = block_.layouts.find(i < call.results.size() ? call.results[i] : "");
    if (recorded != block_.layouts.end()) {
      defined.emplace_back(
          tensors_.add_base(results[i], &recorded->second, Tensors::Access::writable));
    } else {
      defined.push_back(results[i].rank() == 0 ? item(results[i], {}) : Meaning());
    }
  }
  define_results(call, defined);
}

}  // namespace tensmith::aten
