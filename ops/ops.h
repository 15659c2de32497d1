// Every family of operators, for code that calls many.
#pragma once

#include "ops/activations.h"     // IWYU pragma: export
#include "ops/arithmetic.h"      // IWYU pragma: export
#include "ops/attention.h"       // IWYU pragma: export
#include "ops/convolution.h"     // IWYU pragma: export
#include "ops/creation.h"        // IWYU pragma: export
#include "ops/indexing.h"        // IWYU pragma: export
#include "ops/logic.h"           // IWYU pragma: export
#include "ops/losses.h"          // IWYU pragma: export
#include "ops/movement.h"        // IWYU pragma: export
#include "ops/normalization.h"   // IWYU pragma: export
#include "ops/norms.h"           // IWYU pragma: export
#include "ops/padding.h"         // IWYU pragma: export
#include "ops/pooling.h"         // IWYU pragma: export
#include "ops/products.h"        // IWYU pragma: export
#include "ops/promotion.h"       // IWYU pragma: export
#include "ops/random.h"          // IWYU pragma: export
#include "ops/recurrent.h"       // IWYU pragma: export
#include "ops/reductions.h"      // IWYU pragma: export
#include "ops/scalar.h"          // IWYU pragma: export
#include "ops/shapes.h"          // IWYU pragma: export
#include "ops/transcendental.h"  // IWYU pragma: export
#include "ops/upsampling.h"      // IWYU pragma: export
#include "ops/views.h"           // IWYU pragma: export
