#include "frontend/onnx/names.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "onnx-ml.pb.h"

namespace tensmith::onnx {

std::string as_text(const std::string& name) {
  if (std::ranges::all_of(name, [](unsigned char c) { return c != 0 && c < 0x80; })) return name;
  std::string bytes = name;
  std::ranges::replace(bytes, '\0', '\xff');
  using Json = nlohmann::json;
  return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string unused_name(std::string name, Names& used) {
  while (!used.insert(name).second) name = concat(name, "_", used.size());
  return name;
}

std::string name_of(const ::onnx::NodeProto& node) {
  if (!node.name().empty()) return node.name();
  const auto output = std::ranges::find_if_not(node.output(), &std::string::empty);
  return output == node.output().end() ? node.op_type() : *output;
}

}  // namespace tensmith::onnx
