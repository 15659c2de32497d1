#include "runtime/weight_files.h"

#include <string.h>

#include "runtime/dtypes.h"
#include "runtime/float_conversion.h"
#include "runtime/instance.h"
#include "runtime/parameter_names.h"
#include "runtime/tensor_file.h"

namespace tensmith::runtime {
namespace {

const ModelDescriptor& descriptor = tensmith_descriptor;

constexpr int64_t piece_elements = 1 << 15;  // converted while they are in the cache
constexpr int64_t most_names_shown = 5;
constexpr int64_t most_names_tried = 100;

// Of the two names, the part before the other if that is the rest of it, or else 0.
size_t extra_prefix(const char* longer, const char* shorter) {
  const size_t length = strlen(longer);
  const size_t rest = strlen(shorter);
  if (length <= rest || strcmp(longer + length - rest, shorter) != 0) return 0;
  return longer[length - rest - 1] == '.' ? length - rest : 0;
}

// A parameter whose name differs from this one by a prefix, or null.
const char* similar_name(const char* name) {
  for (int64_t stored = 0; stored < descriptor.stored_count; ++stored) {
    const char* known = descriptor.stored[stored].info.name;
    if (known && extra_prefix(known, name) + extra_prefix(name, known) > 0) return known;
  }
  return nullptr;
}

void describe_unknown(Failure& failure, const char* name) {
  failure << "the model has no parameter named '" << name << "'; ";
  if (state_named(name) >= 0) {
    failure << "that is state, which new weights leave alone";
  } else if (const char* known = similar_name(name)) {
    failure << "it has '" << known << "', so rename the prefix '";
    for (size_t i = 0; i < extra_prefix(name, known); ++i) failure << name[i];
    failure << "' to '";
    for (size_t i = 0; i < extra_prefix(known, name); ++i) failure << known[i];
    failure << "'";
  } else {
    failure << "rename it, or allow unknown tensors";
  }
}

class WeightReader {
 public:
  WeightReader(const TensmithWeightFiles& given, TensmithError* error)
      : given_(given),
        error_(error),
        files_(zeroed<TensorFile>(given.path_count)),
        is_given_(zeroed<bool>(descriptor.stored_count)),
        piece_(zeroed<double>(piece_elements)) {}
  WeightReader(const WeightReader&) = delete;
  WeightReader& operator=(const WeightReader&) = delete;
  ~WeightReader() {
    for (int64_t i = 0; files_ && i < given_.path_count; ++i) files_[i].close();
    renamed_.release();
  }

  // Checks all names and types.
  TensmithStatus open() {
    if (!files_ || !is_given_ || !piece_) {
      return out_of_memory(error_, piece_elements * int64_t{sizeof(double)});
    }
    const auto visit = [](void* self, TensorFile& file, const safetensors::Entry& entry) {
      return static_cast<WeightReader*>(self)->match(file, entry);
    };
    const bool allows_unknown = (given_.flags & TENSMITH_ALLOW_UNKNOWN) != 0;
    bool has_match = false;
    for (int64_t i = 0; i < given_.path_count; ++i) {
      TensorFile& file = files_[i];
      rest_ = {};
      if (TensmithStatus status = file.open(given_.paths[i], visit, this, error_)) return status;
      has_match |= file.taken().count > 0;
      // A shard may hold just what the model is known not to need.
      const bool is_useless = file.taken().count == 0 && (rest_.unknown || !rest_.has_unused);
      if (is_useless || (rest_.unknown && !allows_unknown)) return refuse_names(file);
    }
    if (!has_match) return refuse_names(files_[given_.path_count - 1]);
    return (given_.flags & TENSMITH_ALLOW_MISSING) != 0 ? TENSMITH_OK : require_all();
  }

  NewParameters parameters() {
    return {is_given_, this, [](void* self, int64_t stored, void* dense) {
              return static_cast<WeightReader*>(self)->read(stored, dense);
            }};
  }

 private:
  // Leaves null for a tensor to pass over.
  TensmithStatus rename(const char*& name) {
    for (int64_t i = 0; i < given_.rename_count; ++i) {
      const auto [from, to] = given_.renames[i];
      if (strncmp(name, from, strlen(from)) != 0) continue;
      const char* rest = name + strlen(from);
      name = nullptr;
      if (!to) break;
      const auto prefix = static_cast<int64_t>(strlen(to));
      const auto bytes = prefix + static_cast<int64_t>(strlen(rest)) + 1;
      renamed_.count = 0;
      char* text = renamed_.extend(bytes);
      if (!text) return out_of_memory(error_, bytes);
      memcpy(text + prefix, rest, bytes - prefix);
      name = static_cast<char*>(memcpy(text, to, prefix));
      break;
    }
    return TENSMITH_OK;
  }

  TensmithStatus match(TensorFile& file, const safetensors::Entry& entry) {
    const char* name = entry.name;
    if (TensmithStatus status = rename(name)) return status;
    if (const int64_t stored = name ? names_.find(name) : -1; stored >= 0) {
      const TensmithTensorInfo& info = descriptor.stored[stored].info;
      is_given_[stored] = true;
      return file.take(entry, stored, info,
                       is_convertible(entry.dtype) && is_convertible(info.dtype));
    }
    if (!name || names_.is_unused(name)) {
      rest_.has_unused = true;
    } else if (!rest_.unknown || (rest_.count < most_names_tried && similar_name(name))) {
      rest_.unknown = entry.name;
    }
    ++rest_.count;
    return TENSMITH_OK;
  }

  TensmithStatus refuse_names(const TensorFile& file) {
    const char* name = rest_.unknown;
    if (TensmithStatus status = name ? rename(name) : TENSMITH_OK) return status;
    Failure failure = file.refuse();
    if (file.taken().count == 0) {
      failure << "it holds none of the model's parameters" << (name ? ": " : "");
    }
    if (name) describe_unknown(failure, name);
    return failure;
  }

  TensmithStatus require_all() const {
    const auto is_missing = [&](int64_t stored) {
      const char* name = descriptor.stored[stored].info.name;
      return name && !is_given_[stored] && !names_.is_unsaved(name);
    };
    int64_t count = 0;
    for (int64_t stored = 0; stored < descriptor.stored_count; ++stored)
      count += is_missing(stored);
    if (count == 0) return TENSMITH_OK;
    Failure failure = files_[0].refuse();
    failure << (given_.path_count > 1 ? "it and the other files lack " : "it lacks ") << count
            << " of the parameters: ";
    for (int64_t stored = 0, shown = 0; shown < count && shown < most_names_shown; ++stored) {
      if (!is_missing(stored)) continue;
      failure << (shown++ > 0 ? ", '" : "'") << descriptor.stored[stored].info.name << "'";
    }
    return failure << (count > most_names_shown ? ", ..." : "")
                   << "; give all shards, or allow missing parameters to keep their values";
  }

  TensmithStatus convert(const TensorFile& file, const TensorFile::Tensor& tensor, void* dense) {
    const int64_t dtype = descriptor.stored[tensor.position].info.dtype;
    if (tensor.dtype == dtype) return file.read(tensor, 0, tensor.end - tensor.begin, dense);
    const int64_t width = element_bytes(tensor.dtype);
    const int64_t count = (tensor.end - tensor.begin) / width;
    for (int64_t done = 0; done < count; done += piece_elements) {
      const int64_t now = count - done < piece_elements ? count - done : piece_elements;
      if (TensmithStatus status = file.read(tensor, done * width, now * width, piece_))
        return status;
      char* to = static_cast<char*>(dense) + done * element_bytes(dtype);
      if (convert_floats(tensor.dtype, piece_, dtype, to, now)) continue;
      return file.refuse() << "'" << tensor.name << "' holds a number that is too large for "
                           << dtype_name(dtype);
    }
    return TENSMITH_OK;
  }

  TensmithStatus require_equal(const TensorFile& file, const TensorFile::Tensor& tensor,
                               const void* dense, const char* first, const char* first_path) {
    const int64_t bytes = descriptor.stored[tensor.position].bytes;
    void* other = allocate(bytes);
    if (!other) return out_of_memory(error_, bytes);
    TensmithStatus status = convert(file, tensor, other);
    if (!status && memcmp(dense, other, bytes) != 0) {
      status = file.refuse() << "'" << tensor.name << "' differs from '" << first << "' of '"
                             << first_path << "', but the model has one tensor for both";
    }
    release(other, bytes);
    return status;
  }

  TensmithStatus read(int64_t stored, void* dense) {
    const char* first = nullptr;
    const char* first_path = nullptr;
    for (int64_t i = 0; i < given_.path_count; ++i) {
      const TensorFile& file = files_[i];
      for (const TensorFile::Tensor& tensor : file.taken()) {
        if (tensor.position != stored) continue;
        TensmithStatus status = first ? require_equal(file, tensor, dense, first, first_path)
                                      : convert(file, tensor, dense);
        if (!status) status = file.check_unchanged();
        if (status) return status;
        first = tensor.name;
        first_path = file.path();
      }
    }
    return TENSMITH_OK;
  }

  const TensmithWeightFiles& given_;
  TensmithError* error_;
  const CheckpointNames names_;
  Owned<TensorFile> files_;
  Owned<bool> is_given_;  // by stored tensor
  Owned<double> piece_;
  List<char> renamed_ = {};
  // The tensors that are not taken, of the file that was opened last.
  struct {
    int64_t count;
    bool has_unused;
    const char* unknown;  // if possible, one whose name suggests a remedy
  } rest_ = {};
};

TensmithStatus check_request(const TensmithWeightFiles* files, TensmithError* error) {
  if (!files || files->size < sizeof *files) {
    return Failure(error) << "set the weight files' `size` to sizeof(TensmithWeightFiles)";
  }
  if (files->path_count < 1 || !files->paths) return Failure(error) << "no weight file is given";
  if (files->flags > (TENSMITH_ALLOW_MISSING | TENSMITH_ALLOW_UNKNOWN)) {
    return Failure(error) << "the weight files have a flag that this library does not know";
  }
  bool has_renames = files->rename_count == 0 || (files->rename_count > 0 && files->renames);
  for (int64_t i = 0; has_renames && i < files->rename_count; ++i) {
    has_renames = files->renames[i].from != nullptr;
  }
  if (!has_renames) return Failure(error) << "a rename, or its `from`, is null";
  return TENSMITH_OK;
}

}  // namespace

TensmithStatus derive_from_files(const TensmithModel* base, const TensmithWeightFiles* files,
                                 const TensmithContext* context, const TensmithModel** derived,
                                 TensmithError* error) {
  if (TensmithStatus status = begin_deriving(derived, error)) return status;
  if (TensmithStatus status = check_request(files, error)) return status;
  WeightReader reader(*files, error);
  if (TensmithStatus status = reader.open()) return status;
  return derive_with(as_model(base), reader.parameters(), context, derived, error);
}

}  // namespace tensmith::runtime
