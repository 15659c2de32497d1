#include "frontend/onnx/datum.h"

#include "ir/error.h"
#include "ops/reductions.h"

namespace tensmith::onnx {
namespace {

// As in ONNX Runtime, an optional serves for its content.
template <class Kind>
const Kind& content_of(const Datum& datum, std::string_view expected) {
  const auto message = [&] { return concat("expected a ", expected, ", not an empty optional"); };
  if (std::holds_alternative<std::monostate>(datum.content)) fail(message());
  if (datum.is_present) ops::require_all(*datum.is_present, message);
  const Kind* content = std::get_if<Kind>(&datum.content);
  if (content == nullptr) {
    fail("expected a ", expected, ", not a ", expected == "tensor" ? "sequence" : "tensor");
  }
  return *content;
}

}  // namespace

Value tensor_of(const Datum& datum) { return content_of<Value>(datum, "tensor"); }

Values tensors_of(const Data& data) {
  Values tensors;
  for (const Datum& datum : data) tensors.push_back(tensor_of(datum));
  return tensors;
}

const Sequence& sequence_of(const Datum& datum) { return content_of<Sequence>(datum, "sequence"); }

Data data_of(const Values& tensors) {
  Data data;
  for (const Value tensor : tensors) data.push_back({tensor});
  return data;
}

}  // namespace tensmith::onnx
