#include "frontend/aten/block_lowering.h"

#include <algorithm>
#include <stdexcept>

#include "frontend/aten/backward.h"

namespace tensmith::aten {
namespace {

void note_reads(const captured::Argument::List& arguments,
                absl::flat_hash_map<std::string, int>& names) {
  for (const captured::Argument& argument : arguments) {
    if (const auto* name = std::get_if<captured::Reference>(&argument.value)) ++names[name->name];
    if (const auto* list = std::get_if<captured::Argument::List>(&argument.value))
      note_reads(*list, names);
  }
}

}  // namespace

BlockLowering::BlockLowering(const captured::Model& model, const captured::Block& block,
                             Graph& graph, Tensors& tensors)
    : model_(model), block_(block), graph_(graph), tensors_(tensors) {
  names_.open();
  reads_ = count_reads(block.calls);
  note_reads(block.results, reads_);
  for (const Call& call : block.calls) note_for_assertions(call);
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
  const Tensor tensor = tensors_.add_base(value, find_layout(name), access);
  define(name, tensor);
  return tensor;
}

void BlockLowering::require_result_count(const Call& call, size_t count) {
  if (count != call.results.size()) {
    fail(call.target, " gives ", count, " results, but the model expects ", call.results.size());
  }
}

void BlockLowering::define_results(const Call& call, const Meanings& results) {
  require_result_count(call, results.size());
  for (size_t i = 0; i < results.size(); ++i) define(call.results[i], results[i]);
}

Tensor BlockLowering::add_result(const Call& call, size_t position, Value value) {
  const std::string name = position < call.results.size() ? call.results[position] : "";
  return tensors_.add_base(value, find_layout(name), Tensors::Access::writable);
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

const captured::Layout* BlockLowering::find_layout(const std::string& name) const {
  const auto entry = block_.layouts.find(name);
  return entry == block_.layouts.end() ? nullptr : &entry->second;
}

const captured::Layout& BlockLowering::layout(const std::string& name) const {
  const captured::Layout* found = find_layout(name);
  if (found == nullptr) fail("the model does not record the strides of '", name, "'");
  return *found;
}

const captured::Layout& BlockLowering::layout(const Argument& argument) const {
  const auto* reference = std::get_if<captured::Reference>(&argument.value);
  if (reference == nullptr) fail("expected a tensor");
  return layout(reference->name);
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

}  // namespace tensmith::aten
