// The routine `fft`.
#pragma once

#include "codegen/cuda/emission.h"

namespace tensmith::cuda {

void emit_fourier_transform(Emission& emission, const RoutineCall& call);

}  // namespace tensmith::cuda
