// The way from a model file to a verified core graph.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "frontend/import.h"
#include "ir/verifier.h"

namespace tensmith::fuzz {

inline void import_model(std::string_view file) {
  const auto bytes = std::make_shared<const std::vector<char>>(file.begin(), file.end());
  captured::Model model = read_model(
      captured::Source{.bytes = {bytes, reinterpret_cast<const std::byte*>(bytes->data())},
                       .size = bytes->size(),
                       .name = "model"});
  choose_sizes(model, {});
  verify(lower(model));
}

}  // namespace tensmith::fuzz
