// What a package holds, read from its bytes and checked. None of its code runs here.
// docs/deployment.md describes the format.
#pragma once

#include "runtime/list.h"
#include "runtime/loader/zip.h"
#include "runtime/tensmith_model.h"

namespace tensmith::runtime::loader {

inline constexpr const char* manifest_name = "manifest.json";
inline constexpr const char* format_name = "tensmith-package";
inline constexpr int64_t format_version = 1;
inline constexpr int64_t weight_alignment = 64;

struct WeightBlock {
  int64_t offset;  // in `Contents::weights`
  int64_t bytes;
  uint64_t checksum;
};

struct PackagedTarget {
  const char* name;
  const char* architecture;
  const char* device;
  Bytes library;
  // Its weights are these blocks, one after the other, as positions in `Contents::uses`.
  int64_t first_use;
  int64_t use_count;
};

// It points into the package's bytes.
struct Contents {
  Contents() = default;
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents();

  const WeightBlock& block(const PackagedTarget& target, int64_t index) const {
    return blocks[uses[target.first_use + index]];
  }

  List<PackagedTarget> targets = {};  // the best first
  Bytes weights = {};
  List<WeightBlock> blocks = {};
  List<int64_t> uses = {};  // positions in `blocks`
  char* text = nullptr;     // holds the strings
};

// Fills empty `contents`, and checks all but the weights. `name` is the file's, for messages.
TensmithStatus read_contents(Bytes package, const char* name, Contents& contents,
                             TensmithError* error);

TensmithStatus check_weight_blocks(const Contents& contents, const char* name,
                                   TensmithError* error);

TensmithStatus find_packaged_target(const Contents& contents, const char* name, const char* wanted,
                                    const PackagedTarget*& target, TensmithError* error);

}  // namespace tensmith::runtime::loader
