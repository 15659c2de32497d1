// The samples that --calibrate names: .npz and .npy files, and folders of them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/arrays/array.h"
#include "compiler/options.h"

namespace tensmith {

// One call's inputs. They are read anew for each use, so that only one sample is in memory.
struct Sample {
  std::string name;
  const std::string* contents = nullptr;  // of an .npz file; if null, the name is a path
};

// The samples refer to `data`. Refuses a path that is missing, and a folder without samples.
std::vector<Sample> list_samples(const std::vector<CalibrationData>& data);

// An array for each input, of its type and with finite elements. The call checks the sizes.
std::vector<Array> read_sample(const Sample& sample,
                               std::span<const TensmithTensorInfo* const> inputs);

}  // namespace tensmith
