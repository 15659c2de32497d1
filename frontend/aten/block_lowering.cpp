#include "frontend/aten/block_lowering.h"

#include <algorithm>
#include <stdexcept>

#include "frontend/aten/autocast.h"
#include "frontend/aten/backward.h"
#include "frontend/aten/strides.h"
#include "frontend/aten/user_functions.h"
#include "ir/builder.h"
#include "ir/lists.h"
#include "ops/hidden_writes.h"
#include "ops/registration.h"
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

void note_reads(const captured::Argument::List& arguments,
                absl::flat_hash_map<std::string, int>& names) {
  for (const captured::Argument& argument : arguments) {
    if (const auto* name = std::get_if<captured::Reference>(&argument.value)) ++names[name->name];
    if (const auto* list = std::get_if<captured::Argument::List>(&argument.value))
      note_reads(*list, names);
  }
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

BlockLowering::BlockLowering(const captured::Model& model, const captured::Block& block,
                             Graph& graph, Tensors& tensors)
    : model_(model), block_(block), graph_(graph), tensors_(tensors) {
  names_.open();
  reads_ = count_reads(block.calls);
  note_reads(block.results, reads_);
}

BlockLowering::Reads BlockLowering::count_reads(std::span<const Call> calls) {
  Reads reads;
  for (const Call& call : calls) {
    note_reads(call.arguments, reads);
    for (const auto& [name, given] : call.keywords) note_reads({given}, reads);
  }
  return reads;
}

bool BlockLowering::is_supported(const Call& call) {
  return intrinsics().contains(call.target) || is_number_function(call.target) ||
         call.target.starts_with(kFunctorch) || is_derived_backward(call.target) ||
         !find_variant(call).overloads.empty() || !for_each_variant(call).overloads.empty();
}

std::vector<std::string> BlockLowering::supported_targets() {
  std::vector<std::string> targets;
  for (const ops::Operator* op : ops::all_operators()) targets.push_back(op->schema.target());
  for (const ops::Schema* schema : derived_backward_schemas()) targets.push_back(schema->target());
  for (const auto& [target, lowering] : intrinsics()) targets.push_back(target);
  return targets;
}

Meanings BlockLowering::run() {
  lower_calls(block_.calls);
  return meanings({block_.results});
}

void BlockLowering::lower_calls(std::span<const Call> calls) {
  for (size_t next = 0; next < calls.size();) {
    lower_at(graph_, model_, calls[next], [&] {
      const Call& call = calls[next];
      try {
        if (call.target.starts_with(kFunctorch)) {
          next += lower_vmap(calls.subspan(next));
        } else {
          lower_call(calls[next++]);
        }
      } catch (const std::out_of_range&) {
        // The lists of a call come from the file, and so are read with `at`.
        fail("the arguments or results of ", call.target, " do not fit the operator");
      }
    });
  }
}

void BlockLowering::define(const std::string& name, Meaning meaning) {
  if (const auto* tensor = std::get_if<Tensor>(&meaning)) check_type(name, tensors_.read(*tensor));
  names_.define(name, std::move(meaning));
}

Tensor BlockLowering::define_tensor(const std::string& name, Value value, Tensors::Access access) {
  const auto recorded = block_.layouts.find(name);
  const Tensor tensor = tensors_.add_base(
      value, recorded == block_.layouts.end() ? nullptr : &recorded->second, access);
  define(name, tensor);
  return tensor;
}

void BlockLowering::define_results(const Call& call, const Meanings& results) {
  if (results.size() != call.results.size()) {
    fail(call.target, " gives ", results.size(), " results, but the model expects ",
         call.results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) define(call.results[i], results[i]);
}

Tensor BlockLowering::add_result(const Call& call, size_t position, Value value) {
  const auto recorded =
      block_.layouts.find(position < call.results.size() ? call.results[position] : "");
  return tensors_.add_base(value, recorded == block_.layouts.end() ? nullptr : &recorded->second,
                           Tensors::Access::writable);
}

// The capture recorded what PyTorch computed, so a decomposition that disagrees cannot go unseen.
// Of the results that nothing reads, such as saved statistics, the record may differ from eager
// mode.
void BlockLowering::check_type(const std::string& name, Value value) const {
  const auto entry = block_.layouts.find(name);
  if (entry == block_.layouts.end() || !reads_.contains(name)) return;
  const captured::Layout& recorded = entry->second;
  if (!recorded.dtype) fail("the tensor '", name, "' is sparse, or of an unsupported type");
  const auto agrees = [](const Expr& a, const Expr& b) {
    return !a.is_constant() || !b.is_constant() || a == b;
  };
  if (*recorded.dtype != value.dtype() ||
      !std::ranges::equal(recorded.sizes, value.shape(), agrees)) {
    fail("'", name, "' comes out as ", to_string(value.type()), ", but was exported as ",
         to_string(Type{*recorded.dtype, recorded.sizes}),
         model_.chosen_sizes.empty() ? "" : "; export the model with the sizes chosen here");
  }
}

const captured::Argument& BlockLowering::argument(const Call& call, size_t position,
                                                  const char* keyword) {
  static const Argument none;
  if (position < call.arguments.size()) return call.arguments[position];
  const auto entry = call.keywords.find(keyword);
  return entry == call.keywords.end() ? none : entry->second;
}

captured::Argument::List BlockLowering::elements(const Argument& argument) {
  const auto* list = std::get_if<Argument::List>(&argument.value);
  return list != nullptr ? *list : Argument::List{argument};
}

Meaning BlockLowering::meaning(const Argument& argument) const {
  const auto& value = argument.value;
  if (const auto* name = std::get_if<captured::Reference>(&value)) return names_.find(name->name);
  if (const auto* flag = std::get_if<bool>(&value)) return Number(Condition{*flag ? 1 : 0});
  if (const auto* integer = std::get_if<Expr>(&value)) return Number(*integer);
  if (const auto* real = std::get_if<double>(&value)) return Number(*real);
  if (!std::holds_alternative<std::monostate>(value)) fail("expected a tensor or a number");
  return {};
}

Meanings BlockLowering::meanings(const Argument& argument) const {
  Meanings all;
  for (const Argument& element : elements(argument)) all.push_back(meaning(element));
  return all;
}

Tensor BlockLowering::tensor(const std::string& name) const {
  return tensor(Argument{captured::Reference{name}});
}

Tensor BlockLowering::tensor(const Argument& argument) const {
  const Meaning found = meaning(argument);
  if (!std::holds_alternative<Tensor>(found)) fail("expected a tensor");
  return std::get<Tensor>(found);
}

Number BlockLowering::number(const Argument& argument) const {
  const Meaning found = meaning(argument);
  if (!std::holds_alternative<Number>(found)) fail("expected a number");
  return std::get<Number>(found);
}

Exprs BlockLowering::integers(const Argument& argument) const {
  Exprs all;
  for (const Argument& element : elements(argument)) all.push_back(to_integer(number(element)));
  return all;
}

Value BlockLowering::to_tensor(const Meaning& meaning) {
  if (const auto* tensor = std::get_if<Tensor>(&meaning)) return tensors_.read(*tensor);
  if (const auto* number = std::get_if<Number>(&meaning)) return aten::to_tensor(graph_, *number);
  fail("expected a tensor or a number, but got None");
}

const captured::Layout& BlockLowering::layout(const std::string& name) const {
  const auto entry = block_.layouts.find(name);
  if (entry == block_.layouts.end()) fail("the model does not record the strides of '", name, "'");
  return entry->second;
}

const captured::Layout& BlockLowering::layout(const Argument& argument) const {
  const auto* reference = std::get_if<captured::Reference>(&argument.value);
  if (reference == nullptr) fail("expected a tensor");
  return layout(reference->name);
}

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

void BlockLowering::lower_call(const Call& call) {
  if (const auto user = model_.user_functions.find(call.target);
      user != model_.user_functions.end()) {
    lower_user_function(call, user->second);
  } else if (const auto intrinsic = intrinsics().find(call.target);
             intrinsic != intrinsics().end()) {
    (this->*intrinsic->second)(call);
  } else if (is_derived_backward(call.target)) {
    lower_backward(call);
  } else if (call.target.starts_with(kForEach)) {
    lower_for_each(call);
  } else if (is_number_function(call.target)) {
    std::vector<Number> operands;
    operands.reserve(call.arguments.size());
    for (const Argument& operand : call.arguments) operands.push_back(number(operand));
    define_results(call, {call_number_function(graph_, call.target, operands)});
  } else {
    lower_operator(call);
  }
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
    const auto entry = block_.layouts.find(name);
    if (entry == block_.layouts.end() || !entry->second.dtype) {
      fail(call.target,
           " must give only dense tensors to be a C function, and write to no argument");
    }
    types.push_back({*entry->second.dtype, entry->second.sizes});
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
    write_results(call, targets, results);
    return;
  }
  if (results.size() != call.results.size()) {
    fail(call.target, " gives ", results.size(), " results, but the model expects ",
         call.results.size());
  }
  if (aliasing != Aliasing::none) {
    define_aliases(call, op, arguments, aliasing, variant.is_in_place, results);
    return;
  }

  // A float that is known only at run time is passed as an f64[], but must not promote like one.
  const auto is_runtime_float = [&](const Argument& given) {
    if (!std::holds_alternative<captured::Reference>(given.value)) return false;
    const Meaning found = meaning(given);
    const auto* number = std::get_if<Number>(&found);
    return number != nullptr && std::holds_alternative<Value>(*number);
  };
  for (size_t i = 0; i < results.size(); ++i) {
    Value result = results[i];
    // PyTorch records new running statistics as wider than the 16-bit ones that they replace.
    const bool is_statistic = i > 2 && op.schema.name.find("batch_norm") != std::string::npos &&
                              reads_.contains(call.results[i]);
    if (is_statistic || (real_type(result.dtype()) == DType::f64 &&
                         std::ranges::any_of(call.arguments, is_runtime_float))) {
      result = prims::convert(result, layout(call.results[i]).dtype.value_or(result.dtype()));
    }
    if (i > 0 && op.schema.space == "torch_nn" && reads_.contains(call.results[i]) &&
        product(layout(call.results[i]).sizes) != 0) {
      fail("cannot compute the gradients of linear_cross_entropy in chunks; leave out its options");
    }
    // PyTorch records a wrong rank for the values if `dim` is -1.
    if (call.target == "aten.unique_consecutive.default" && i == 0 &&
        reads_.contains(call.results[i]) &&
        std::ssize(layout(call.results[i]).sizes) != result.rank()) {
      names_.define(call.results[i], tensors_.add_base(result, nullptr, Tensors::Access::writable));
      continue;
    }
    define_tensor(call.results[i], result);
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

void BlockLowering::write_results(const Call& call, const Argument::List& targets,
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
    const bool is_out = !find_variant(call).is_in_place;
    tensors_.write(target,
                   is_out ? ops::conform(results[i], type.shape, "a result for out=") : results[i]);
    if (is_named) define(call.results[i], target);
  }
}

}  // namespace tensmith::aten
