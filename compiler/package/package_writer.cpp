#include "compiler/package/package_writer.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "compiler/c_header.h"
#include "compiler/linking/elf_image.h"
#include "compiler/package/zip_layout.h"
#include "ir/error.h"
#include "runtime/loader/checksum.h"
#include "runtime/loader/contents.h"

namespace tensmith {
namespace {

namespace loader = runtime::loader;
using Json = nlohmann::ordered_json;

constexpr const char* kWeightsFile = "weights.bin";
constexpr const char* kHeaderFile = "model.h";

uint64_t checksum_of(std::string_view bytes) {
  return loader::checksum({std::data(bytes), std::ssize(bytes)});
}

std::string to_hex(uint64_t checksum) { return absl::StrFormat("%016x", checksum); }

// The distinct blocks of all targets.
class BlockStore {
 public:
  size_t add(std::string_view block) {
    const uint64_t checksum = checksum_of(block);
    std::vector<size_t>& alike = positions_[checksum];
    for (const size_t position : alike) {
      if (blocks[position] == block) return position;
    }
    described.push_back(
        {{"offset", bytes_}, {"bytes", block.size()}, {"checksum", to_hex(checksum)}});
    bytes_ += block.size();
    blocks.push_back(block);
    return alike.emplace_back(blocks.size() - 1);
  }

  std::vector<std::string_view> blocks;
  Json described = Json::array();

 private:
  absl::flat_hash_map<uint64_t, std::vector<size_t>> positions_;
  size_t bytes_ = 0;
};

// An archive whose files are written once all their sizes are known.
class Archive {
 public:
  // The pieces must last.
  void add_pieces(const std::string& name, std::vector<std::string_view> pieces) {
    ZipFile& file = files_.emplace_back(ZipFile{name});
    for (const std::string_view piece : pieces) {
      file.size += std::ssize(piece);
      file.crc = crc32_z(file.crc, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
    }
    pieces_.push_back(std::move(pieces));
  }

  // Gives what the manifest says of the file.
  Json add(const std::string& name, std::string contents) {
    const std::string& kept = kept_.emplace_back(std::move(contents));
    add_pieces(name, {kept});
    return {{"file", name}, {"checksum", to_hex(checksum_of(kept))}};
  }

  void write(const File& file) const {
    const ZipLayout layout = lay_out_zip(files_, loader::weight_alignment);
    file.reserve(layout.directory.end());
    const WritableMapping mapping(file);
    std::byte* place = mapping.data();
    const auto put = [&](std::string_view bytes) {
      std::memcpy(place, bytes.data(), bytes.size());
      place += bytes.size();
    };
    for (size_t i = 0; i < files_.size(); ++i) {
      put(layout.headers[i].bytes);
      for (const std::string_view piece : pieces_[i]) put(piece);
    }
    put(layout.directory.bytes);
    mapping.finish();
  }

 private:
  std::vector<ZipFile> files_;
  std::vector<std::vector<std::string_view>> pieces_;
  std::deque<std::string> kept_;
};

struct Candidate {
  const LibraryImage* library;
  Json report;

  std::string name() const { return report.at("target"); }
  std::string base() const { return name().substr(0, name().find('+')); }
  // The bases of one architecture, and the GPUs, sort by name.
  auto merit() const {
    return std::tuple(report.at("device") != "cpu", base(), report.at("features").size(), name());
  }
};

std::vector<Candidate> best_first(std::span<const LibraryImage> libraries) {
  std::vector<Candidate> candidates;
  for (const LibraryImage& library : libraries) {
    Candidate candidate{&library, Json::parse(library.report)};
    if (!candidate.report.contains("weight_blocks")) {
      fail(
          "cannot put this library in a package: it was made by an older tensmith; compile the "
          "model again");
    }
    if (std::ranges::count(candidates, candidate.name(), &Candidate::name) == 0) {
      candidates.push_back(std::move(candidate));
    }
  }
  std::ranges::sort(candidates, std::greater(), &Candidate::merit);
  return candidates;
}

Json add_target(const Candidate& candidate, BlockStore& store, Archive& archive) {
  const Json& report = candidate.report;
  auto [code, weights] = take_out_weights(candidate.library->bytes, report.at("weight_bytes"));
  Json blocks = Json::array();
  for (const size_t bytes : report.at("weight_blocks")) {
    if (bytes > weights.size()) fail("the library's report is damaged: its blocks are too large");
    blocks.push_back(store.add(weights.substr(0, bytes)));
    weights.remove_prefix(bytes);
  }
  Json needs = report.at("features");
  needs.insert(needs.begin(), candidate.base());
  Json target = {{"name", candidate.name()},
                 {"architecture", report.at("architecture")},
                 {"device", report.at("device")},
                 {"needs", needs}};
  const std::string stem = absl::StrReplaceAll(candidate.name(), {{":", "-"}});
  target.update(archive.add(concat("lib/", stem, ".so"), std::move(code)));
  target["blocks"] = blocks;
  return target;
}

}  // namespace

void write_package(std::span<const LibraryImage> libraries, const File& package) try {
  const std::vector<Candidate> candidates = best_first(libraries);
  Archive archive;
  BlockStore store;
  Json manifest = {{"format", loader::format_name}, {"version", loader::format_version}};
  manifest["header"] =
      archive.add(kHeaderFile, make_c_header(candidates.front().library->report, "model"));
  for (const Candidate& candidate : candidates) {
    manifest["targets"].push_back(add_target(candidate, store, archive));
  }
  manifest["weights"] = {{"file", kWeightsFile}, {"blocks", store.described}};
  archive.add(loader::manifest_name, manifest.dump() + "\n");
  // As in a library, a vector that is loaded from the last tensor's end stays within the weights.
  const std::string padding(loader::weight_alignment, '\0');
  store.blocks.emplace_back(padding);
  archive.add_pieces(kWeightsFile, std::move(store.blocks));
  archive.write(package);
} catch (const Json::exception& error) {
  fail("the library's report is damaged: ", error.what());
}

}  // namespace tensmith
