#include "frontend/onnx/operation.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "frontend/onnx/import.h"
#include "ir/error.h"

namespace tensmith::onnx {
namespace {

using captured::Argument;

absl::flat_hash_map<std::string, Lowering>& lowerings() {
  static absl::flat_hash_map<std::string, Lowering> table;
  return table;
}

template <class Kind>
const Kind& as(const Argument& argument, const std::string& name, std::string_view kind) {
  const Kind* value = std::get_if<Kind>(&argument.value);
  if (value == nullptr) fail("the attribute '", name, "' must be ", kind);
  return *value;
}

}  // namespace

Operation::Operation(Graph& graph, const captured::Call& call,
                     std::vector<std::optional<Datum>> inputs, BlockLowering lower_block)
    : graph_(&graph),
      call_(&call),
      inputs_(std::move(inputs)),
      lower_block_(lower_block),
      read_inputs_(inputs_.size()) {}

bool Operation::wants_output(size_t position) const {
  return position < output_count() && !call_->results[position].empty();
}

Value Operation::input(size_t position) { return tensor_of(datum(position)); }

std::optional<Value> Operation::optional_input(size_t position) {
  const std::optional<Datum> given = optional_datum(position);
  return given ? std::optional(tensor_of(*given)) : std::nullopt;
}

Values Operation::inputs(size_t first) { return tensors_of(data(first)); }

Datum Operation::datum(size_t position) {
  const std::optional<Datum> given = optional_datum(position);
  if (!given) fail("input ", position, " is required, but the node does not give it");
  return *given;
}

std::optional<Datum> Operation::optional_datum(size_t position) {
  if (position >= inputs_.size()) return std::nullopt;
  read_inputs_[position] = true;
  return inputs_[position];
}

Data Operation::data(size_t first) {
  Data all;
  for (size_t position = first; position < inputs_.size(); ++position) {
    all.push_back(datum(position));
  }
  return all;
}

const Argument& Operation::attribute(const std::string& name) {
  const auto entry = call_->keywords.find(name);
  if (entry == call_->keywords.end()) fail("the attribute '", name, "' is required");
  read_attributes_.insert(name);
  return entry->second;
}

int64_t Operation::integer(const std::string& name, std::optional<int64_t> otherwise) {
  if (otherwise && !has(name)) return *otherwise;
  return as<Expr>(attribute(name), name, "an integer").constant();
}

bool Operation::flag(const std::string& name, bool otherwise) {
  const int64_t value = integer(name, otherwise ? 1 : 0);
  if (value != 0 && value != 1) fail("the attribute '", name, "' must be 0 or 1, not ", value);
  return value == 1;
}

double Operation::number(const std::string& name, std::optional<double> otherwise) {
  if (otherwise && !has(name)) return static_cast<float>(*otherwise);
  return as<double>(attribute(name), name, "a float");
}

std::string Operation::text(const std::string& name, std::optional<std::string> otherwise) {
  if (otherwise && !has(name)) return *std::move(otherwise);
  return as<std::string>(attribute(name), name, "a string");
}

Ints Operation::ints(const std::string& name, std::optional<Ints> otherwise) {
  if (otherwise && !has(name)) return *std::move(otherwise);
  Ints values;
  for (const Argument& item : as<Argument::List>(attribute(name), name, "a list of integers")) {
    values.push_back(as<Expr>(item, name, "a list of integers").constant());
  }
  return values;
}

std::vector<double> Operation::numbers(const std::string& name) {
  std::vector<double> values;
  for (const Argument& item : as<Argument::List>(attribute(name), name, "a list of floats")) {
    values.push_back(as<double>(item, name, "a list of floats"));
  }
  return values;
}

std::vector<std::string> Operation::texts(const std::string& name) {
  std::vector<std::string> values;
  for (const Argument& item : as<Argument::List>(attribute(name), name, "a list of strings")) {
    values.push_back(as<std::string>(item, name, "a list of strings"));
  }
  return values;
}

TensorData Operation::tensor(const std::string& name) {
  return as<TensorData>(attribute(name), name, "a tensor");
}

const captured::Block& Operation::block(const std::string& name) {
  return *as<std::shared_ptr<const captured::Block>>(attribute(name), name, "a graph");
}

std::string Operation::choice(const std::string& name, const std::vector<std::string>& supported) {
  std::string value = text(name, supported.front());
  if (std::ranges::find(supported, value) == supported.end()) {
    fail(name, "='", value, "' is not supported; the choices are ", absl::StrJoin(supported, ", "));
  }
  return value;
}

void Operation::require_default(const std::string& name, int64_t value) {
  const int64_t given = integer(name, value);
  if (given != value) fail(name, "=", given, " is not supported; only ", value, " is");
}

void Operation::refuse_unread() const {
  for (size_t position = 0; position < inputs_.size(); ++position) {
    if (inputs_[position] && !read_inputs_[position]) {
      fail("input ", position, " of ", call_->target, " is not supported in opset ", opset());
    }
  }
  for (const auto& [name, value] : call_->keywords) {
    if (!read_attributes_.contains(name)) {
      fail("the attribute '", name, "' of ", call_->target, " is not supported in opset ", opset());
    }
  }
}

std::vector<std::string> supported_targets() {
  std::vector<std::string> targets;
  for (const auto& [target, lowering] : lowerings()) targets.push_back(target);
  return targets;
}

const Lowering* find_lowering(const std::string& target) {
  const auto entry = lowerings().find(target);
  return entry == lowerings().end() ? nullptr : &entry->second;
}

Registration::Registration(std::string_view op_type, Data (*lower)(Operation&)) {
  lowerings().emplace(concat("onnx.", op_type), lower);
}

Registration::Registration(std::string_view op_type, Values (*lower)(Operation&)) {
  lowerings().emplace(concat("onnx.", op_type),
                      [lower](Operation& operation) { return data_of(lower(operation)); });
}

Registration::Registration(std::string_view op_type, Value (*lower)(Operation&)) {
  lowerings().emplace(concat("onnx.", op_type),
                      [lower](Operation& operation) { return Data{{lower(operation)}}; });
}

}  // namespace tensmith::onnx
