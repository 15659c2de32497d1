// `tensmith run`.
#include <absl/cleanup/cleanup.h>
#include <absl/container/flat_hash_set.h>
#include <sys/resource.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "compiler/arrays/npy.h"
#include "ir/error.h"
#include "runtime/dtypes.h"
#include "tools/commands.h"
#include "tools/output_files.h"
#include "tools/printing.h"
#include "tools/session.h"

namespace tensmith::tools {
namespace {

namespace fs = std::filesystem;

// Leaves room for a suffix within the 255 bytes of a file's name.
constexpr size_t kLongestStem = 200;

struct SavedTensor {
  std::string name;
  TensmithTensor tensor;
  fs::path path;
};

// Never cuts a character of UTF-8 in two.
std::string shortened(const std::string& name) {
  size_t size = std::min(name.size(), kLongestStem);
  while (size > 0 && (static_cast<uint8_t>(name[size]) & 0xc0) == 0x80) --size;
  return name.substr(0, size);
}

// A model's names are any text, yet each must stay in the folder and have a file of its own.
void choose_paths(std::vector<SavedTensor>& results, const fs::path& folder) {
  absl::flat_hash_set<std::string> taken;
  for (const bool altered : {false, true}) {
    for (size_t i = 0; i < results.size(); ++i) {
      std::string stem = shortened(results[i].name);
      std::ranges::replace(stem, '/', '_');
      if ((stem != results[i].name) != altered) continue;
      while (!taken.insert(stem).second) stem += concat("_", i);
      results[i].path = folder / (stem + ".npy");
    }
  }
}

// All the files are open at once.
void allow_many_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void write_results(const std::vector<SavedTensor>& results, const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> made;
  for (fs::path at = folder; !at.empty() && !fs::exists(fs::symlink_status(at, error));
       at = at.parent_path()) {
    made.push_back(at);
  }
  absl::Cleanup remove_made = [&] {
    for (const fs::path& path : made) rmdir(path.c_str());
  };
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder '", folder.string(), "': ", error.message());

  allow_many_files();
  OutputFiles files;
  for (const SavedTensor& result : results) write_npy(files.add(result.path), result.tensor);
  files.commit();
  std::move(remove_made).Cancel();
}

void print_results(const std::vector<SavedTensor>& results, bool json) {
  Json outputs = Json::array();
  Table rows;
  for (const auto& [name, tensor, path] : results) {
    outputs.push_back({{"name", name},
                       {"dtype", runtime::dtype_name(tensor.dtype)},
                       {"shape", std::vector(tensor.sizes, tensor.sizes + tensor.rank)},
                       {"file", path.string()}});
    rows.push_back({path.string(), describe_type(tensor.dtype, sizes_of(tensor))});
  }
  if (json) {
    print(Json{{"outputs", outputs}});
  } else {
    print(rows);
  }
}

}  // namespace

void RunCommand::run() const {
  Session session(open(), inputs, entry);
  if (!weights.empty()) session.replace_weights(weights, are_weights_partial);
  tensmith_seed(session.instance(), seed, 0);
  const std::vector<std::optional<Array>> arrays = session.read_inputs(inputs);
  std::vector<TensmithTensor> views;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::optional<Array>& array = arrays[i];
    const char* name = session.inputs()[i]->name;
    if (!array) {
      fail("missing input '", name, "': pass --input ", name, "=FILE.npy; the model takes ",
           session.describe_inputs());
    }
    views.push_back(array->view());
  }

  std::vector<SavedTensor> results;
  for (const TensmithTensor& output : session.call(views)) {
    results.push_back({session.output(results.size()).name, output});
  }
  for (size_t i = 0; i < views.size(); ++i) {
    const TensmithTensorInfo& input = *session.inputs()[i];
    if (input.mutated != 0) results.push_back({concat(input.name, ".updated"), views[i]});
  }
  choose_paths(results, folder);
  write_results(results, folder);
  print_results(results, json);
}

}  // namespace tensmith::tools
