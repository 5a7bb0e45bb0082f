// What the parts of the simulated device know of each other.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>
#include <torch/version.h>

// Python calls these through ctypes, so the build needs no Python headers.
#define SIM_EXPORT extern "C" __attribute__((visibility("default")))
#define SIM_TORCH_AT_LEAST(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

// The prefix is how `torchgraft run` tells a limit from a test's own failure.
#define SIM_LIMIT(...) \
  C10_THROW_ERROR(NotImplementedError, c10::str("torchgraft simulator limit: ", __VA_ARGS__))

namespace sim {

using Stack = torch::jit::Stack;
constexpr auto kDevice = c10::DeviceType::PrivateUse1;
constexpr int kMaxDevices = 16;

// cards.cpp
void install_cards(int count);
int device_count();
void check_visible(c10::Device device);
int card_of(c10::Device device);  // its physical number
bool has_bad_card();
void check_card_answers(c10::Device device);  // a bad one may throw, or never return
bool gives_wrong_values(c10::Device device);

// start.cpp
void start_device();  // throws in a process that was forked after the start

// device.cpp
c10::Device resolve(c10::Device device);  // fills in a missing index, refuses a bad one

// memory.cpp
c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* pointer);
c10::DataPtr adopt_memory(c10::Storage host, c10::Device device);
// torch shares only memory whose deleter needs nothing but the address.
void allow_copy_on_write(const c10::Storage& storage);
void resize_storage(const c10::Storage& storage, size_t bytes);

// generator.cpp
const at::Generator& default_generator(c10::DeviceIndex index);
at::Generator new_generator(c10::DeviceIndex index);
at::Generator host_generator(const c10::IValue& given, c10::Device device);

// kernels.cpp
void count_use(bool marks);  // with `marks`, the test's other processes see it too
std::unique_ptr<c10::OperatorKernel> own_kernel(const c10::OperatorHandle& op);
void call_own_kernel(c10::OperatorKernel& kernel, const c10::OperatorHandle& op, Stack* stack);

// faults.cpp
void check_dtype_supported(at::ScalarType dtype);
void spoil_if_on_bad_card(const at::Tensor& output);

// "aten::add.Tensor" without the namespace and overload: "add".
inline std::string base_name(const c10::OperatorName& op) {
  return op.name.substr(op.name.find("::") + 2);
}

// Calls `visit` on every defined tensor of an argument or result, lists included.
template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList() && !value.isIntList()) {
    for (const auto& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

// Replaces every defined tensor of an argument or result by what `change` makes of it.
template <typename Change>
void map_tensors(c10::IValue& value, const Change& change) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = change(value.toTensor());
  } else if (value.isList() && !value.isIntList()) {
    auto items = value.toList().copy();
    for (size_t i = 0; i < items.size(); ++i) {
      c10::IValue item = items.get(i);
      map_tensors(item, change);
      items.set(i, std::move(item));
    }
    value = std::move(items);
  }
}

template <typename Kernel>
c10::RegistrationHandleRAII register_kernel(
    const c10::OperatorName& op, c10::DispatchKey key, std::unique_ptr<Kernel> kernel) {
  return c10::Dispatcher::singleton().registerImpl(
      op, key, c10::KernelFunction::makeFromBoxedFunctor(std::move(kernel)),
      std::nullopt, nullptr, "torchgraft simulator");
}

// Never destroyed: other threads may still dispatch while the process exits.
inline void keep_registered(c10::RegistrationHandleRAII handle) {
  new c10::RegistrationHandleRAII(std::move(handle));
}

}  // namespace sim
