// Device memory is host memory under another label, with an accelerator's bookkeeping.
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "sim.h"

namespace sim {
namespace {

// Atomics, not a mutex: a forked data loader must never inherit a held lock.
struct Counter {
  std::atomic<int64_t> allocated{0}, freed{0}, current{0}, peak{0};

  void add(int64_t amount) {
    allocated.fetch_add(amount, std::memory_order_relaxed);
    auto now = current.fetch_add(amount, std::memory_order_relaxed) + amount;
    if (now > peak.load(std::memory_order_relaxed)) peak.store(now, std::memory_order_relaxed);
  }
  void remove(int64_t amount) {
    freed.fetch_add(amount, std::memory_order_relaxed);
    current.fetch_sub(amount, std::memory_order_relaxed);
  }
};

struct Usage {
  Counter blocks, bytes;

  void reset_peak() {
    for (auto* counter : {&blocks, &bytes}) counter->peak = counter->current.load();
  }
  void reset_accumulated() {
    for (auto* counter : {&blocks, &bytes}) counter->allocated = counter->freed = 0;
  }
};
std::array<Usage, kMaxDevices> usage;

struct Block {
  c10::Storage host;
  Usage& account;
  int64_t bytes;
};

void release_block(void* context) {
  std::unique_ptr<Block> block(static_cast<Block*>(context));
  if (!block || !block->bytes) return;
  block->account.blocks.remove(1);
  block->account.bytes.remove(block->bytes);
}

// Blocks that can be found by their address alone.
struct SimpleBlocks {
  std::mutex lock;
  std::multimap<void*, void*> contexts;
};
auto& simple = *new SimpleBlocks;

void release_simple_block(void* data) {
  std::unique_lock<std::mutex> held(simple.lock);
  auto entry = simple.contexts.extract(data);
  held.unlock();
  if (entry) release_block(entry.mapped());
}

#if SIM_TORCH_AT_LEAST(9)
// What torch.accelerator's memory functions ask of an allocator.
struct AllocatorBase : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetPeakStats(c10::DeviceIndex index) override { usage.at(index).reset_peak(); }
  void resetAccumulatedStats(c10::DeviceIndex index) override { usage.at(index).reset_accumulated(); }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    auto total = [](const Counter& counter) {
      c10::CachingAllocator::StatArray stats;
      stats[0].current = counter.current;
      stats[0].peak = counter.peak;
      stats[0].allocated = counter.allocated;
      stats[0].freed = counter.freed;
      return stats;
    };
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation = stats.active = stats.segment = total(usage.at(index).blocks);
    stats.allocated_bytes = stats.active_bytes = stats.reserved_bytes = stats.requested_bytes =
        total(usage.at(index).bytes);
    return stats;
  }
  // Virtual only from torch 2.10 on, hence no `override`.
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) {
    size_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return {total - std::min<size_t>(total, usage.at(index).bytes.current), total};
  }
};
#else
using AllocatorBase = c10::Allocator;
#endif

struct SimAllocator final : AllocatorBase {
  c10::DataPtr allocate(size_t bytes) override {
    c10::Storage host(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator());
    return adopt_memory(std::move(host), resolve(kDevice));
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

struct PinnedRanges {
  std::mutex lock;
  std::map<const char*, size_t> sizes;
};
auto& pinned = *new PinnedRanges;

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    count_use(true);  // it is the device's runtime that pins memory
    void* data = c10::alloc_cpu(bytes);
    std::lock_guard<std::mutex> held(pinned.lock);
    if (data) pinned.sizes[static_cast<char*>(data)] = bytes;
    return {data, data, &release, c10::Device(c10::kCPU)};
  }
  static void release(void* data) {
    std::lock_guard<std::mutex> held(pinned.lock);
    pinned.sizes.erase(static_cast<char*>(data));
    c10::free_cpu(data);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

c10::Allocator* device_allocator() {
  static auto* allocator = new SimAllocator;
  return allocator;
}

c10::Allocator* pinned_allocator() {
  static auto* allocator = new PinnedAllocator;
  return allocator;
}

bool is_pinned(const void* pointer) {
  auto* byte = static_cast<const char*>(pointer);
  std::lock_guard<std::mutex> held(pinned.lock);
  auto after = pinned.sizes.upper_bound(byte);
  if (after == pinned.sizes.begin()) return false;
  auto [start, size] = *std::prev(after);
  return byte < start + size;
}

c10::DataPtr adopt_memory(c10::Storage host, c10::Device device) {
  void* data = host.mutable_data();
  int64_t bytes = data ? host.nbytes() : 0;
  auto& account = usage[device.index()];
  if (bytes) {
    account.blocks.add(1);
    account.bytes.add(bytes);
  }
  return {data, new Block{std::move(host), account, bytes}, &release_block, device};
}

void allow_copy_on_write(const c10::Storage& storage) {
  auto& pointer = storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  if (pointer.get_deleter() != &release_block) return;
  void* data = pointer.get();
  std::lock_guard<std::mutex> held(simple.lock);
  if (data) simple.contexts.emplace(data, pointer.release_context());
  pointer = c10::DataPtr(data, data, &release_simple_block, pointer.device());
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DeviceGuard guard(storage.device());
  auto resized = device_allocator()->allocate(bytes);
  if (auto kept = std::min(bytes, storage.nbytes()); kept && storage.data()) {
    std::memcpy(resized.get(), storage.data(), kept);
  }
  storage.set_data_ptr_noswap(std::move(resized));
  storage.set_nbytes(bytes);
}

// Fills eight numbers: current, peak, allocated and freed, of blocks and then of bytes.
SIM_EXPORT void sim_memory_stats(int index, int64_t* out) {
  for (auto* counter : {&usage[index].blocks, &usage[index].bytes}) {
    for (auto* figure : {&counter->current, &counter->peak, &counter->allocated, &counter->freed}) {
      *out++ = *figure;
    }
  }
}
SIM_EXPORT void sim_reset_peak(int index) { usage[index].reset_peak(); }
SIM_EXPORT void sim_reset_accumulated(int index) { usage[index].reset_accumulated(); }

}  // namespace sim
