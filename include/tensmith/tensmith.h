// The C++ API of tensmith: trace, differentiate and compile functions of tensors. See docs/cpp.md.
#pragma once

#include "tensmith/control_flow.h"  // IWYU pragma: export
#include "tensmith/jit.h"           // IWYU pragma: export
#include "tensmith/operators.h"     // IWYU pragma: export
#include "tensmith/optimizer.h"     // IWYU pragma: export
#include "tensmith/tensor.h"        // IWYU pragma: export
#include "tensmith/transforms.h"    // IWYU pragma: export
#include "tensmith/tree.h"          // IWYU pragma: export
