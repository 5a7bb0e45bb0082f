// CPU views of device tensors for the length of one call, and the way back.
#pragma once

#include <c10/util/SmallVector.h>

#include <unordered_map>

#include "sim.h"

namespace sim {

inline const void* identity(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
inline const void* identity(const c10::Storage& storage) { return storage.unsafeGetStorageImpl(); }

// Pairs of a device object and its CPU alias, found from either side.
template <typename Handle>
class Pairs {
 public:
  struct Pair {
    Handle device, host;
    bool written;
  };

  Pair* find(const Handle& either) {
    const void* wanted = identity(either);
    if (index_) {
      auto found = index_->find(wanted);
      return found == index_->end() ? nullptr : &pairs_[found->second];
    }
    for (auto& pair : pairs_) {
      if (identity(pair.device) == wanted || identity(pair.host) == wanted) return &pair;
    }
    return nullptr;
  }

  Pair& add(Handle device, Handle host, bool written) {
    pairs_.push_back({std::move(device), std::move(host), written});
    // A scan is fastest for ordinary ops; `cat` of thousands of tensors needs the index.
    if (pairs_.size() > kScanned) {
      if (!index_) index_.emplace();
      for (; indexed_ < pairs_.size(); ++indexed_) {
        (*index_)[identity(pairs_[indexed_].device)] = indexed_;
        (*index_)[identity(pairs_[indexed_].host)] = indexed_;
      }
    }
    return pairs_.back();
  }

  size_t size() const { return pairs_.size(); }
  Pair& operator[](size_t i) { return pairs_[i]; }

 private:
  static constexpr size_t kScanned = 16;
  c10::SmallVector<Pair, 6> pairs_;
  std::optional<std::unordered_map<const void*, size_t>> index_;
  size_t indexed_ = 0;
};

// One alias per tensor and per storage, so that kernels see the same overlaps as on the CPU.
class Aliases {
 public:
  explicit Aliases(c10::Device device) : device_(device) {}

  at::Tensor to_host(const at::Tensor& tensor, bool written);
  at::Tensor to_device(const at::Tensor& host);
  // Carries over what the kernel did to its written arguments besides filling them.
  void write_back();

 private:
  c10::Storage host_storage(const c10::Storage& storage, bool written);
  c10::Storage device_storage(const c10::Storage& host);

  c10::Device device_;
  Pairs<at::Tensor> tensors_;
  Pairs<c10::Storage> storages_;
};

}  // namespace sim
