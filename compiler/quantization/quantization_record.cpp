#include "compiler/quantization/quantization_record.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "ir/error.h"

namespace tensmith {
namespace {

using Json = nlohmann::ordered_json;

// In the order of `Scheme::Kind`.
constexpr std::array<std::string_view, 5> kSchemeNames = {"float", "int8-dynamic", "int8-static",
                                                          "int8-weights", "int4-weights"};

Json describe(const LayerRecord& layer) {
  Json json = {
      {"name", layer.name}, {"weight", layer.source}, {"scheme", name_of(layer.scheme.kind)}};
  if (layer.scheme.kind == Scheme::Kind::int8_static) {
    json["range"] = {layer.scheme.range.low, layer.scheme.range.high};
  }
  std::string digits;
  for (const uint8_t power : layer.scheme.smoothing) digits += static_cast<char>('0' + power);
  if (!digits.empty()) json["smoothing"] = digits;
  if (!layer.reason.empty()) json["reason"] = layer.reason;
  return json;
}

LayerRecord parse_layer(const Json& json) {
  const std::string scheme = json.at("scheme");
  const auto* found = std::ranges::find(kSchemeNames, scheme);
  if (found == kSchemeNames.end()) fail("the report names an unknown scheme, '", scheme, "'");
  LayerRecord layer{
      .name = json.at("name"), .source = json.at("weight"), .reason = json.value("reason", "")};
  layer.scheme.kind = static_cast<Scheme::Kind>(found - kSchemeNames.begin());
  if (layer.scheme.kind == Scheme::Kind::int8_static) {
    layer.scheme.range = {json.at("range").at(0), json.at("range").at(1)};
  }
  for (const char digit : json.value("smoothing", ""))
    layer.scheme.smoothing.push_back(digit - '0');
  return layer;
}

}  // namespace

const LayerRecord* QuantizationRecord::find(const Layer& layer) const {
  const auto found = std::ranges::find_if(layers, [&](const LayerRecord& recorded) {
    return recorded.name == layer.name && recorded.source == layer.source;
  });
  return found == layers.end() ? nullptr : &*found;
}

std::string_view name_of(Scheme::Kind kind) { return kSchemeNames.at(static_cast<size_t>(kind)); }

std::string to_json(const QuantizationRecord& record) {
  Json json = {{"mode", record.mode}};
  if (!record.observer.empty()) json["observer"] = record.observer;
  json["layers"] = Json::array();
  for (const LayerRecord& layer : record.layers) json["layers"].push_back(describe(layer));
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

QuantizationRecord parse_quantization_record(std::string_view json) {
  try {
    const Json parsed = Json::parse(json);
    QuantizationRecord record{.mode = parsed.at("mode"), .observer = parsed.value("observer", "")};
    for (const Json& layer : parsed.at("layers")) record.layers.push_back(parse_layer(layer));
    return record;
  } catch (const Json::exception& error) {
    fail("the report's account of quantization is damaged: ", error.what());
  }
}

}  // namespace tensmith
