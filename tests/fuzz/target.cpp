#include "fuzz/target.h"

#include <cstdlib>
#include <iostream>
#include <random>

#include "fuzz/mutations.h"
#include "ir/error.h"

namespace fuzz = tensmith::fuzz;

void fuzz::require(bool holds, std::string_view what) {
  if (holds) return;
  std::cerr << "FAULT: " << what << '\n';
  std::abort();
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    fuzz::read({reinterpret_cast<const char*>(data), size});
  } catch (const tensmith::Error& error) {
    fuzz::require(error.kind() == tensmith::Error::Kind::user, error.what());
  }
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  fuzz::Random random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, room);
  auto* bytes = reinterpret_cast<char*>(data);
  const std::string_view input(bytes, size);
  const std::string changed = fuzz::kSyntax == fuzz::Syntax::text
                                  ? fuzz::mutate_text(input, random)
                                  : fuzz::mutate_message(input, random);
  if (changed.size() > room || changed == input) return LLVMFuzzerMutate(data, size, room);
  return changed.copy(bytes, room);
}
