// .pt2 files, whole or as their entries.
#include "fuzz/archives.h"
#include "fuzz/models.h"
#include "fuzz/target.h"

namespace tensmith::fuzz {

const Syntax kSyntax = Syntax::text;

void read(std::string_view bytes) { import_model(as_archive(bytes)); }

}  // namespace tensmith::fuzz
