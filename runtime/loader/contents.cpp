#include "runtime/loader/contents.h"

#include <string.h>

#include "runtime/json.h"
#include "runtime/loader/checksum.h"
#include "runtime/status.h"

namespace tensmith::runtime::loader {
namespace {

constexpr int64_t max_manifest_bytes = 256 << 20;  // room for millions of blocks
constexpr int64_t max_targets = 64;

bool is(const char* text, const char* wanted) { return text && strcmp(text, wanted) == 0; }

Failure damaged(const char* name, TensmithError* error) {
  return Failure(error, TENSMITH_FILE_ERROR) << '\'' << name << "' is damaged: ";
}

// Its functions give false after a failure. One that sets no status has met a malformed manifest.
class ManifestReader {
 public:
  ManifestReader(Bytes package, const char* name, Contents& contents, TensmithError* error)
      : package_(package), zip_(package), name_(name), contents_(contents), error_(error) {}

  TensmithStatus read() {
    if (find_manifest() && check_version() && read_manifest()) return TENSMITH_OK;
    return status_ ? status_ : damaged(name_, error_) << "its manifest is malformed";
  }

 private:
  bool fail(TensmithStatus status) {
    status_ = status;
    return false;
  }
  Failure refusal() const { return Failure(error_, TENSMITH_FILE_ERROR) << '\'' << name_ << "' "; }
  bool fail_as_foreign() { return fail(refusal() << "is not a package made by tensmith"); }

  template <class Item>
  bool append(List<Item>& list, const Item& item) {
    Item* place = list.extend(1);
    if (!place) return fail(out_of_memory(error_, list.count * static_cast<int64_t>(sizeof item)));
    *place = item;
    return true;
  }

  bool accept(ZipReader::Outcome outcome, const char* file) {
    switch (outcome) {
      case ZipReader::Outcome::found:
        return true;
      case ZipReader::Outcome::missing:
        return fail(damaged(name_, error_) << "it lacks " << file);
      case ZipReader::Outcome::compressed:
        return fail(damaged(name_, error_) << file << " is compressed; a package must not be "
                                           << "zipped anew");
      default:
        return fail(damaged(name_, error_) << "its zip directory does not lead to " << file);
    }
  }

  bool fail_checksum(const char* file) {
    return fail(damaged(name_, error_) << file << " does not match its checksum");
  }

  bool find_manifest() {
    if (package_.size == 0) return fail(refusal() << "is empty");
    if (!zip_.starts_as_zip()) return fail_as_foreign();
    ZipReader::Outcome outcome = zip_.find_directory();
    if (outcome == ZipReader::Outcome::missing) return fail(refusal() << "is truncated");
    ZipReader::File file = {};
    if (outcome == ZipReader::Outcome::found) outcome = zip_.find(manifest_name, file);
    if (outcome == ZipReader::Outcome::missing) return fail_as_foreign();
    if (!accept(outcome, manifest_name)) return false;
    manifest_ = file.contents;
    if (manifest_.size > max_manifest_bytes) return false;
    if (zip_crc(manifest_) != file.crc) return fail_checksum(manifest_name);
    contents_.text = static_cast<char*>(calloc(manifest_.size + 1, 1));
    return contents_.text || fail(out_of_memory(error_, manifest_.size));
  }

  void start_reading() {
    memcpy(contents_.text, manifest_.data, manifest_.size);
    json_ = {contents_.text, manifest_.size};
  }

  bool read_text(const char*& text) {
    text = json_.read_string();
    return text != nullptr;
  }

  bool read_checksum(uint64_t& sum) {
    constexpr size_t digits = 16;
    const char* text = json_.read_string();
    if (!text || strlen(text) != digits) return false;
    for (sum = 0; *text && hex_digit(*text) >= 0; ++text) sum = (sum << 4) | hex_digit(*text);
    return !*text;
  }

  // A pass of its own, since a later version may give the other keys any form.
  bool check_version() {
    start_reading();
    const char* format = nullptr;
    int64_t version = 0;
    const bool is_read = json_.read_object([&](const char* key) {
      if (is(key, "format")) return read_text(format);
      return is(key, "version") ? json_.read_count(version) : json_.skip_value();
    });
    if (!is(format, format_name)) return fail_as_foreign();
    if (version <= format_version) return is_read && json_.is_at_end() && version > 0;
    return fail(refusal() << "has the package format " << version
                          << ", and this loader reads up to " << format_version
                          << "; update tensmith or its loader");
  }

  // Reads an object that names a file with its checksum. `other` gets the remaining keys.
  template <class Member>
  bool read_checked_file(Bytes& contents, Member other) {
    const char* name = nullptr;
    uint64_t sum = 0;
    const bool is_read = json_.read_object([&](const char* key) {
      if (is(key, "file")) return read_text(name);
      return is(key, "checksum") ? read_checksum(sum) : other(key);
    });
    ZipReader::File file = {};
    if (!is_read || !name || !accept(zip_.find(name, file), name)) return false;
    contents = file.contents;
    return checksum(contents) == sum || fail_checksum(name);
  }

  bool read_target() {
    PackagedTarget target = {.first_use = contents_.uses.count};
    const auto read_use = [&] {
      int64_t block = 0;
      return json_.read_count(block) && append(contents_.uses, block);
    };
    const auto read_member = [&](const char* key) {
      if (is(key, "name")) return read_text(target.name);
      if (is(key, "architecture")) return read_text(target.architecture);
      if (is(key, "device")) return read_text(target.device);
      return is(key, "blocks") ? json_.read_array(read_use) : json_.skip_value();
    };
    if (contents_.targets.count == max_targets || !read_checked_file(target.library, read_member)) {
      return false;
    }
    target.use_count = contents_.uses.count - target.first_use;
    return target.name && target.architecture && target.device && append(contents_.targets, target);
  }

  bool read_block() {
    WeightBlock block = {.offset = -1};
    const bool is_read = json_.read_object([&](const char* key) {
      if (is(key, "offset")) return json_.read_count(block.offset);
      if (is(key, "bytes")) return json_.read_count(block.bytes);
      return is(key, "checksum") ? read_checksum(block.checksum) : json_.skip_value();
    });
    return is_read && append(contents_.blocks, block);
  }

  bool read_weights() {
    const char* name = nullptr;
    const bool is_read = json_.read_object([&](const char* key) {
      if (is(key, "file")) return read_text(name);
      return is(key, "blocks") ? json_.read_array([&] { return read_block(); })
                               : json_.skip_value();
    });
    ZipReader::File file = {};
    if (!is_read || !name || !accept(zip_.find(name, file), name)) return false;
    contents_.weights = file.contents;
    return (file.contents.data - package_.data) % weight_alignment == 0 ||
           fail(damaged(name_, error_) << name << " is not aligned; a package must not be zipped "
                                       << "anew");
  }

  bool check_blocks() const {
    int64_t end = 0;
    for (const WeightBlock& block : contents_.blocks) {
      if (block.offset < end || block.bytes == 0 ||
          block.bytes > contents_.weights.size - block.offset ||
          (block.offset | block.bytes) % weight_alignment != 0) {
        return false;
      }
      end = block.offset + block.bytes;
    }
    int64_t total = 0;
    for (const int64_t use : contents_.uses) {
      if (use >= contents_.blocks.count ||
          __builtin_add_overflow(total, contents_.blocks[use].bytes, &total)) {
        return false;
      }
    }
    return true;
  }

  bool read_manifest() {
    start_reading();
    Bytes header = {};
    const auto skip = [&](const char* /*key*/) { return json_.skip_value(); };
    const bool is_read = json_.read_object([&](const char* key) {
      if (is(key, "targets")) return json_.read_array([&] { return read_target(); });
      if (is(key, "weights")) return !contents_.weights.data && read_weights();
      return is(key, "header") ? !header.data && read_checked_file(header, skip) : skip(key);
    });
    return is_read && contents_.targets.count > 0 && contents_.weights.data && check_blocks();
  }

  Bytes package_;
  ZipReader zip_;
  const char* name_;
  Contents& contents_;
  TensmithError* error_;
  TensmithStatus status_ = TENSMITH_OK;
  Bytes manifest_ = {};
  JsonReader json_ = {nullptr, 0};
};

}  // namespace

Contents::~Contents() {
  targets.release();
  blocks.release();
  uses.release();
  free(text);
}

TensmithStatus read_contents(Bytes package, const char* name, Contents& contents,
                             TensmithError* error) {
  return ManifestReader(package, name, contents, error).read();
}

TensmithStatus check_weight_blocks(const Contents& contents, const char* name,
                                   TensmithError* error) {
  for (int64_t i = 0; i < contents.blocks.count; ++i) {
    const WeightBlock& block = contents.blocks[i];
    if (checksum({contents.weights.data + block.offset, block.bytes}) == block.checksum) continue;
    return damaged(name, error) << "block " << i << " of its weights does not match its checksum";
  }
  return TENSMITH_OK;
}

TensmithStatus find_packaged_target(const Contents& contents, const char* name, const char* wanted,
                                    const PackagedTarget*& target, TensmithError* error) {
  for (target = contents.targets.begin(); target != contents.targets.end(); ++target) {
    if (is(target->name, wanted)) return TENSMITH_OK;
  }
  Failure failure(error);
  failure << '\'' << name << "' has no target '" << wanted << "'; it has ";
  for (int64_t i = 0; i < contents.targets.count; ++i) {
    failure << (i > 0 ? ", " : "") << contents.targets[i].name;
  }
  return failure;
}

}  // namespace tensmith::runtime::loader
