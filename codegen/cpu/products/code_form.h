// Recognises the factor that fusion makes of an `unpack` node.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace tensmith::cpu {

struct CodeForm {
  int word = 0;  // positions in the factor's body: a load, and two f32 values
  int zero = 0;
  int scale = 0;
  int64_t bits = 8;
  int64_t group = 0;  // steps of the depth that share a zero point and a scale; 16 or a multiple
};

std::optional<CodeForm> code_form_of(const Stage& product);

}  // namespace tensmith::cpu
