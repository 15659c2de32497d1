// What --quantize did to each layer, as an artifact's report keeps it under "quantization".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "passes/quantization/schemes.h"

namespace tensmith {

// Entry points share the record of the layers that `find_layers` gives the same name and source.
struct LayerRecord {
  std::string name;
  std::string source;
  Scheme scheme;
  std::string reason;  // why the layer stays in float, or is not quantized as the others are
};

struct QuantizationRecord {
  std::string mode;      // empty for a model that was compiled without --quantize
  std::string observer;  // empty without calibration
  std::vector<LayerRecord> layers;

  const LayerRecord* find(const Layer& layer) const;  // null if it has none
};

std::string_view name_of(Scheme::Kind kind);  // "float", "int8-dynamic", "int4-weights"...

// {"mode", "observer", "layers": [{"name", "weight", "scheme", "range", "smoothing", "reason"}]}
std::string to_json(const QuantizationRecord& record);
QuantizationRecord parse_quantization_record(std::string_view json);

}  // namespace tensmith
