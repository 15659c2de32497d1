#include "passes/registry.h"

#include <absl/strings/str_join.h>

#include <array>
#include <string>

#include "ir/error.h"
#include "ir/rewrite.h"
#include "ir/suggestion.h"
#include "passes/column_order.h"
#include "passes/expand_composites.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/layout.h"
#include "passes/lift_updates.h"
#include "passes/lower_complex.h"
#include "passes/lower_narrow.h"
#include "passes/lower_random.h"
#include "passes/lower_scan.h"
#include "passes/round_attention.h"
#include "passes/simplify.h"
#include "passes/split_reductions.h"
#include "passes/thin_products.h"

namespace tensmith {
namespace {

// Emitting a node reuses an equal one, so rebuilding a graph is both `cse` and `dce`.
constexpr std::array kPasses{
    Pass{"cse", "compute equal nodes once", remove_dead_code},
    Pass{"dce", "remove nodes that no output or effect needs", remove_dead_code},
    Pass{"round_attention", "give the products of 16-bit attention 16-bit operands, for a GPU",
         round_attention},
    Pass{"expand_composites", "replace each composite by its decomposition", expand_composites},
    Pass{"lower_random", "make state of the random seed and counter", lower_random},
    Pass{"lower_scan", "turn each scan into a while loop", lower_scan},
    Pass{"lower_complex", "split complex values into their real and imaginary parts", lower_complex,
         holds_complex},
    Pass{"lower_narrow", "hold the values of narrow types as their bits, in u8", lower_narrow,
         holds_narrow},
    Pass{"fold_constants", "compute small nodes that depend only on literals", fold_constants},
    Pass{"lift_updates", "make scatters into state of the writes to its views", lift_updates,
         updates_inputs},
    Pass{"simplify", "apply algebraic identities and merge views", simplify},
    Pass{"layout", "keep convolutional networks channels last", choose_layout},
    Pass{"fold_batch_norm", "fold per-channel scales and shifts into weights", fold_batch_norm},
    Pass{"split_reductions", "reduce long axes in parts", split_reductions},
    Pass{"stream_thin_products", "read the matrix of a product with few rows once, in order",
         stream_thin_products},
    Pass{"order_columns", "keep products from scattering their columns", order_columns},
};

}  // namespace

std::span<const Pass> graph_passes() { return kPasses; }

const Pass& find_pass(std::string_view name) {
  std::vector<std::string> known;
  for (const Pass& pass : kPasses) {
    if (pass.name == name) return pass;
    known.emplace_back(pass.name);
  }
  fail("unknown pass '", name, "'", did_you_mean(name, known), "; the passes are ",
       absl::StrJoin(known, ", "));
}

}  // namespace tensmith
