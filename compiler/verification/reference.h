// The float form of a model that a library is verified against. It is read with the options that
// the library's report records, apart from precision and quantization.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "compiler/artifact.h"
#include "compiler/options.h"
#include "ir/graph.h"

namespace tensmith {

struct Reference {
  CompileOptions options;
  Graph graph;  // takes, returns and keeps what the library's entry point does
};

// A report has no paths, so `operators` gives the functions of custom operators again.
Reference import_reference(const std::filesystem::path& model, const Artifact& library,
                           int64_t entry, const std::vector<std::string>& operators);

}  // namespace tensmith
