#include "python/output_memory.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>

#include "runtime/memory.h"

namespace tensmith::python {
namespace {

// malloc reuses smaller blocks by itself.
constexpr int64_t min_kept_bytes = 64 << 10;
constexpr int64_t max_kept_bytes = 256 << 20;
constexpr size_t max_kept_blocks = 128;

// The data follows it.
struct alignas(runtime::block_alignment) Header {
  int64_t bytes;  // of the whole block
};

// Nobody waits for the mutex: a fork may have left it locked, and doing without is only slower.
class FreedBlocks {
 public:
  // The most recent block of that size, as it is the likeliest to be in a cache; or null.
  Header* take(int64_t bytes) {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    for (size_t position = count_; position-- > 0;) {
      if (blocks_[position]->bytes == bytes) return remove(position);
    }
    return nullptr;
  }

  bool keep(Header* block) {
    if (block->bytes < min_kept_bytes || block->bytes > max_kept_bytes) return false;
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    while (count_ == max_kept_blocks || bytes_ + block->bytes > max_kept_bytes) {
      Header* oldest = remove(0);
      runtime::release(oldest, oldest->bytes);
    }
    blocks_[count_++] = block;
    bytes_ += block->bytes;
    return true;
  }

 private:
  Header* remove(size_t position) {
    Header* block = blocks_[position];
    std::shift_left(blocks_.begin() + position, blocks_.begin() + count_--, 1);
    bytes_ -= block->bytes;
    return block;
  }

  std::mutex mutex_;
  std::array<Header*, max_kept_blocks> blocks_{};  // the oldest first
  size_t count_ = 0;
  int64_t bytes_ = 0;
};

FreedBlocks freed;

void* allocate_output(void* /*self*/, size_t data_bytes, size_t /*alignment*/) {
  if (data_bytes > INT64_MAX / 2) return nullptr;
  auto bytes = static_cast<int64_t>(data_bytes + sizeof(Header));
  Header* block = nullptr;
  if (bytes >= min_kept_bytes) {
    // Eight sizes per doubling let outputs whose sizes vary share blocks.
    bytes = runtime::round_up(bytes, static_cast<int64_t>(std::bit_floor(data_bytes) / 8));
    block = freed.take(bytes);
  }
  if (!block) block = static_cast<Header*>(runtime::allocate(bytes));
  if (!block) return nullptr;
  block->bytes = bytes;
  return block + 1;
}

}  // namespace

void release_output(void* data) {
  Header* block = static_cast<Header*>(data) - 1;
  if (!freed.keep(block)) runtime::release(block, block->bytes);
}

const TensmithAllocator* output_allocator() {
  static constexpr TensmithAllocator allocator = {sizeof allocator, nullptr, allocate_output,
                                                  [](void*, void* data) { release_output(data); }};
  return &allocator;
}

}  // namespace tensmith::python
