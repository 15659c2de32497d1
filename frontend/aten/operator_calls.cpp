// The calls that a function outside the front end computes: a registered operator in any of its
// variants, a derived backward operator, or a user's C function.

#include <algorithm>

#include "frontend/aten/autocast.h"
#include "frontend/aten/backward.h"
#include "frontend/aten/block_lowering.h"
#include "frontend/aten/strides.h"
#include "frontend/aten/user_functions.h"
#include "ir/builder.h"
#include "ir/lists.h"
#include "ops/hidden_writes.h"
#include "ops/shapes.h"

namespace tensmith::aten {
namespace {

int64_t count_tensors(const ops::Arguments& arguments) {
  int64_t count = 0;
  for (const ops::Argument& argument : arguments) {
    if (std::holds_alternative<Value>(argument.value)) ++count;
    if (const auto* list = std::get_if<ops::Argument::List>(&argument.value)) {
      count += count_tensors(*list);
    }
  }
  return count;
}

// `arguments` has one for each parameter.
Values call_bound(const ops::Operator& op, Graph& graph, ops::Arguments arguments) {
  ops::Keywords keywords;
  while (!arguments.empty() && op.schema.parameters[arguments.size() - 1].keyword_only) {
    keywords[op.schema.parameters[arguments.size() - 1].name] = std::move(arguments.back());
    arguments.pop_back();
  }
  return op.call(graph, std::move(arguments), keywords);
}

// One result of an operator, as a function of the tensor at `position`.
View operator_view(const ops::Operator& op, const ops::Arguments& arguments, size_t position,
                   size_t result) {
  const auto take = [&op, arguments, position, result](Value parent) {
    ops::Arguments changed = arguments;
    auto* list = std::get_if<ops::Argument::List>(&changed[position].value);
    (list != nullptr ? list->at(result) : changed[position]).value = parent;
    return call_bound(op, parent.graph(), std::move(changed)).at(result);
  };
  return {take, count_tensors(arguments) == 1};
}

// An operator with out= computes in the type of that tensor, if it can be given one.
void take_dtype_from_out(const ops::Schema& schema, const ops::Arguments& positional, DType dtype,
                         ops::Keywords& keywords) {
  const auto* first = positional.empty() ? nullptr : std::get_if<Value>(&positional[0].value);
  if (first != nullptr && is_complex(first->dtype()) && !is_complex(dtype)) return;  // a norm
  for (size_t i = positional.size(); i < schema.parameters.size(); ++i) {
    if (schema.parameters[i].name == "dtype") keywords.try_emplace("dtype", ops::Argument{dtype});
  }
}

}  // namespace

ops::Argument BlockLowering::box(const Argument& argument) {
  if (const auto* text = std::get_if<std::string>(&argument.value)) return {*text};
  if (const auto* dtype = std::get_if<DType>(&argument.value)) return {*dtype};
  if (const auto* number = std::get_if<std::complex<double>>(&argument.value)) return {*number};
  if (const auto* list = std::get_if<Argument::List>(&argument.value)) {
    ops::Argument::List boxed;
    boxed.reserve(list->size());
    for (const Argument& element : *list) boxed.push_back(box(element));
    return {std::move(boxed)};
  }
  const Meaning found = meaning(argument);
  if (const auto* tensor = std::get_if<Tensor>(&found)) return {tensors_.read(*tensor)};
  if (const auto* number = std::get_if<Number>(&found)) return to_argument(graph_, *number);
  return {};
}

std::pair<ops::Arguments, ops::Keywords> BlockLowering::box_all(
    const Call& call, const std::vector<std::string>& left_out) {
  ops::Arguments positional;
  positional.reserve(call.arguments.size());
  for (const Argument& given : call.arguments) positional.push_back(box(given));
  ops::Keywords keywords;
  for (const auto& [name, given] : call.keywords) {
    if (std::ranges::count(left_out, name) == 0) keywords[name] = box(given);
  }
  return {std::move(positional), std::move(keywords)};
}

// The operator of the same name, on each position of the lists. Each sees the writes before it.
void BlockLowering::lower_for_each(const Call& call) {
  const Variant variant = for_each_variant(call);
  const Argument::List targets = elements(argument(call, 0, "self"));
  Meanings results;
  for (size_t i = 0; i < std::max(targets.size(), call.results.size()); ++i) {
    Call one{.keywords = call.keywords};
    for (const Argument& given : call.arguments) {
      const auto* list = std::get_if<Argument::List>(&given.value);
      if (list != nullptr && i >= list->size())
        fail("the lists of ", call.target, " differ in length");
      one.arguments.push_back(list != nullptr ? (*list)[i] : given);
    }
    const auto [positional, keywords] = box_all(one);
    const Value result = call_for_position(graph_, variant, positional, keywords, i);
    if (variant.is_in_place) tensors_.write(tensor(targets.at(i)), result);
    results.emplace_back(variant.is_in_place ? tensor(targets[i]) : add_result(call, i, result));
  }
  if (!variant.is_in_place || call.results.size() == results.size()) define_results(call, results);
}

void BlockLowering::lower_backward(const Call& call) {
  auto [positional, keywords] = box_all(call);
  const ops::Tangents gradients =
      call_derived_backward(graph_, call.target, std::move(positional), keywords);
  Meanings results;
  for (const ops::OptionalValue& gradient : gradients) {
    results.push_back(gradient ? Meaning(add_result(call, results.size(), *gradient)) : Meaning());
  }
  define_results(call, results);
}

// The capture has recorded the results' sizes, in terms of those of the arguments.
void BlockLowering::lower_user_function(const Call& call, const captured::UserFunction& function) {
  captured::Layout recorded;
  Shape actual;
  Argument::List given = call.arguments;
  for (const std::string& name : call.keyword_order) given.push_back(call.keywords.at(name));
  ops::Arguments arguments;
  for (const Argument& one : given) {
    arguments.push_back(box(one));
    for (const Argument& element : elements(one)) {
      const ops::Argument boxed = box(element);
      const auto* value = std::get_if<Value>(&boxed.value);
      if (value == nullptr || value->rank() == 0) continue;
      recorded.sizes = joined(recorded.sizes, layout(element).sizes);
      actual = joined(actual, value->shape());
    }
  }
  std::vector<Type> types;
  for (const std::string& name : call.results) {
    const captured::Layout* result = find_layout(name);
    if (result == nullptr || !result->dtype) {
      fail(call.target,
           " must give only dense tensors to be a C function, and write to no argument");
    }
    types.push_back({*result->dtype, result->sizes});
    for (Expr& size : types.back().shape) {
      const auto same = std::ranges::find(recorded.sizes, size);
      size = same != recorded.sizes.end() ? actual[same - recorded.sizes.begin()]
                                          : in_actual_sizes(size, recorded, actual);
    }
  }
  const Values values = call_user_function(graph_, function, arguments, types);
  for (size_t i = 0; i < values.size(); ++i) define_tensor(call.results[i], values[i]);
}

void BlockLowering::lower_operator(const Call& call) {
  const Variant variant = find_variant(call);
  auto [positional, keywords] = box_all(call, variant.outs);
  adapt_in_place_arguments(call, positional, keywords);
  Argument::List targets;
  if (variant.is_in_place) targets = elements(argument(call, 0, "self"));
  for (const std::string& out : variant.outs)
    targets = joined(targets, elements(call.keywords.at(out)));

  const ops::Operator& op = choose_overload(variant, positional, keywords);
  if (variant.outs.size() == 1) {
    take_dtype_from_out(op.schema, positional, tensors_.read(tensor(targets.at(0))).dtype(),
                        keywords);
  }
  if (op.schema.name.starts_with("resize") &&
      !is_contiguous(layout(argument(call, 0, "self")), false)) {
    fail("resize reads a tensor in the order of its memory, and supports only a contiguous one");
  }
  ops::Arguments arguments = op.schema.bind(std::move(positional), keywords);
  if (autocast_ && targets.empty() && !call.results.empty() &&
      block_.layouts.contains(call.results[0])) {
    apply_autocast(op.schema, *autocast_, layout(call.results[0]).dtype, arguments);
  }
  for (const auto& [position, value] : ops::take_hidden_writes(graph_, op.schema, arguments)) {
    const std::string& name = op.schema.parameters[position].name;
    tensors_.write(tensor(argument(call, position, name.c_str())), value);
  }
  const Values results = call_bound(op, graph_, arguments);
  if (op.schema.results.size() == 1 && op.schema.results[0].type == "bool") {
    define_results(call, {item(results[0], {})});
    return;
  }
  const Aliasing aliasing = aliasing_of(op.schema, arguments);
  // An in-place view, such as `unsqueeze_`, changes no element.
  if (!targets.empty() && aliasing != Aliasing::view) {
    write_results(call, targets, variant.is_in_place, results);
    return;
  }
  require_result_count(call, results.size());
  if (aliasing == Aliasing::none) {
    define_new_tensors(call, op.schema, results);
  } else {
    define_aliases(call, op, arguments, aliasing, variant.is_in_place, results);
  }
}

// Here the results of a few operators are brought in line with what the capture recorded.
void BlockLowering::define_new_tensors(const Call& call, const ops::Schema& schema,
                                       const Values& results) {
  // A float that is known only at run time is passed as an f64[], but must not promote like one.
  const auto is_runtime_float = [&](const Argument& given) {
    if (!std::holds_alternative<captured::Reference>(given.value)) return false;
    const Meaning found = meaning(given);
    const auto* number = std::get_if<Number>(&found);
    return number != nullptr && std::holds_alternative<Value>(*number);
  };
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = call.results[i];
    const bool is_read = reads_.contains(name);
    Value result = results[i];
    // PyTorch records new running statistics as wider than the 16-bit ones that they replace.
    const bool is_statistic =
        is_read && i > 2 && schema.name.find("batch_norm") != std::string::npos;
    if (is_statistic || (real_type(result.dtype()) == DType::f64 &&
                         std::ranges::any_of(call.arguments, is_runtime_float))) {
      result = prims::convert(result, layout(name).dtype.value_or(result.dtype()));
    }
    if (is_read && i > 0 && schema.space == "torch_nn" && product(layout(name).sizes) != 0) {
      fail("cannot compute the gradients of linear_cross_entropy in chunks; leave out its options");
    }
    // PyTorch records a wrong rank for the values if `dim` is -1.
    if (is_read && i == 0 && call.target == "aten.unique_consecutive.default" &&
        std::ssize(layout(name).sizes) != result.rank()) {
      names_.define(name, tensors_.add_base(result, nullptr, Tensors::Access::writable));
    } else {
      define_tensor(name, result);
    }
  }
}

void BlockLowering::define_aliases(const Call& call, const ops::Operator& op,
                                   const ops::Arguments& arguments, Aliasing aliasing,
                                   bool is_in_place, const Values& results) {
  const std::vector<ops::Parameter>& parameters = op.schema.parameters;
  const size_t position =
      std::ranges::find_if(parameters, [](const auto& p) { return p.type.starts_with("Tensor"); }) -
      parameters.begin();
  const Argument& given = argument(call, position, parameters.at(position).name.c_str());
  const auto* list = std::get_if<Argument::List>(&given.value);

  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = call.results[i];
    const Argument& source = list != nullptr ? list->at(i) : given;
    const Tensor parent = tensor(source);
    if (is_in_place) tensors_.require_restridable(parent, results[i]);
    const bool is_lazy = tensors_.is_lazy(parent);
    if (is_lazy && resolves(op.schema, results[i].dtype())) {
      define_tensor(name, results[i]);
      continue;
    }
    if (aliasing == Aliasing::view || (aliasing == Aliasing::view_if_strides_allow &&
                                       is_reshaped_view(layout(source), layout(name)))) {
      View view = operator_view(op, arguments, position, i);
      view.is_lazy = is_lazy_view(op.schema, results[i].dtype(), is_lazy);
      define(name, tensors_.add_view(parent, std::move(view), results[i]));
    } else if ((aliasing == Aliasing::same_if_layout_is &&
                is_same_layout(layout(source), layout(name))) ||
               (aliasing == Aliasing::same_if_value_is && results[i] == tensors_.read(parent))) {
      define(name, parent);
    } else {
      define_tensor(name, results[i]);
    }
  }
}

void BlockLowering::write_results(const Call& call, const Argument::List& targets, bool is_in_place,
                                  const Values& results) {
  if (targets.size() != results.size()) {
    fail(call.target, " gives ", results.size(), " results for ", targets.size(), " tensors");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor target = tensor(targets[i]);
    const Type type = tensors_.read(target).type();
    const bool is_named = i < call.results.size();
    // PyTorch gives an empty out= tensor new memory of the result's size.
    if (is_named && type.element_count() == Expr(0) && type.shape != results[i].shape()) {
      define_tensor(call.results[i], prims::convert(results[i], type.dtype));
      continue;
    }
    // PyTorch would resize any other too, which its views and its caller would not see here.
    tensors_.write(target, is_in_place ? results[i]
                                       : ops::conform(results[i], type.shape, "a result for out="));
    if (is_named) define(call.results[i], target);
  }
}

}  // namespace tensmith::aten
