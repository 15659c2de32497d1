// Turns an ONNX file into the captured graph, and checks its names, types and tensors on the way.

#include <climits>
#include <string>

#include "frontend/onnx/graph_reader.h"
#include "frontend/onnx/import.h"
#include "frontend/onnx/interface.h"
#include "frontend/onnx/names.h"
#include "frontend/onnx/wire.h"
#include "onnx-ml.pb.h"

namespace tensmith::onnx {
namespace {

// Short foreign files often parse, as unknown fields, and so does a model cut between two fields.
::onnx::ModelProto parse(const captured::Source& source) {
  const std::optional<std::string> encoded =
      without_raw_data({reinterpret_cast<const char*>(source.bytes.get()), source.size});
  if (encoded && encoded->size() >= INT_MAX) {
    fail("the model holds over 2 GB outside raw_data fields; save its weights as external data");
  }
  ::onnx::ModelProto proto;
  if (!encoded || !proto.ParseFromString(*encoded) || proto.ir_version() < 1 ||
      !proto.has_graph() || (proto.ir_version() >= 3 && proto.opset_import_size() == 0)) {
    fail("it is not an ONNX or .pt2 model, or it is truncated");
  }
  return proto;
}

captured::Model read_parsed(const captured::Source& source, const ::onnx::ModelProto& proto) {
  if (proto.graph().output_size() == 0) fail("the model has no outputs");
  captured::Model model = {.file_name = source.name,
                           .dialect = captured::Dialect::onnx,
                           .body = read_graph(source, proto)};
  read_interface(proto, model);
  return model;
}

}  // namespace

captured::Model read_model(const captured::Source& source) {
  return about("cannot read", source.name, [&] { return read_parsed(source, parse(source)); });
}

std::string describe_model(const captured::Source& source) {
  return about("cannot read", source.name, [&] {
    const ::onnx::ModelProto proto = parse(source);
    return describe_interface(proto, read_parsed(source, proto));
  });
}

}  // namespace tensmith::onnx
