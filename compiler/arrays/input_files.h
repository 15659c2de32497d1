// A model's inputs from .npy and .npz files.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/arrays/array.h"
#include "ir/system/mapped_file.h"

namespace tensmith {

std::string_view contents_of(const MappedFile& file);

// Refuses another dtype than the input's, with the remedy.
void require_dtype(const Array& array, const TensmithTensorInfo& input);

// An input's value from a .npy file, or from an .npz file that holds it or only one array.
Array read_input(const std::filesystem::path& path, const TensmithTensorInfo& input,
                 size_t position);

// Turns each bare "FILE.npz" into a "NAME=FILE.npz" for each of the inputs that it holds.
std::vector<std::string> expand_archives(const std::vector<std::string>& assignments,
                                         std::span<const TensmithTensorInfo* const> inputs);

}  // namespace tensmith
