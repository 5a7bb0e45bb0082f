// The device's kernels: check the devices, then run the CPU's kernel on aliases.
#include <ATen/core/VariableHooksInterface.h>
#include <c10/core/DeviceGuard.h>

#include <set>

#include "aliases.h"
#include "signature.h"

namespace sim {
namespace {

using Key = c10::DispatchKey;

// These touch only metadata, or call other ops, so their CPU kernels suit any device.
const std::set<std::string> kDeviceNeutral = {
    "as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
    "is_set_to", "_local_scalar_dense", "native_dropout", "_nested_view_from_buffer",
    "_nested_tensor_size", "_nested_tensor_strides", "_nested_tensor_storage_offsets",
    "_lazy_clone"};

// These have one kernel for all devices, which knows how to reach built-in ones only.
const std::set<std::string> kClosedComposites = {
    "copy_", "mode", "_convolution", "convolution_backward", "_lazy_clone", "conj_physical_",
    "nanmean.out"};

const std::pair<Key, Key> kLayouts[] = {
    {Key::PrivateUse1, Key::CPU},
    {Key::SparsePrivateUse1, Key::SparseCPU},
    {Key::SparseCsrPrivateUse1, Key::SparseCsrCPU},
    {Key::QuantizedPrivateUse1, Key::QuantizedCPU},
    {Key::NestedTensorPrivateUse1, Key::NestedTensorCPU}};

std::atomic<int64_t> launches{0};
// Set, in memory that the processes of a test share, by a kernel that does more than allocate.
volatile char* device_mark = nullptr;

bool is_device_neutral(const c10::OperatorName& op) {
  // Plain `set_()` makes a new storage, which must come from the device.
  return kDeviceNeutral.count(base_name(op)) || (op.name == "aten::set_" && !op.overload_name.empty());
}

// These give a tensor its memory, and compute nothing.
bool only_allocates(const c10::OperatorName& op) {
  auto name = base_name(op);
  return name.starts_with("empty") || name.starts_with("resize_") || name == "set_";
}

bool needs_own_kernel(const c10::OperatorHandle& op, Key host_key) {
  // An overload for named tensors calls the plain one, and gets its gradient from that.
  const auto& name = op.operator_name();
  bool is_closed = (kClosedComposites.count(base_name(name)) && !name.overload_name.starts_with("dimname")) ||
      kClosedComposites.count(base_name(name) + "." + name.overload_name);
  return op.hasKernelForDispatchKey(host_key) || (host_key == Key::CPU && is_closed) ||
      (host_key == Key::QuantizedCPU && op.operator_name().name == "aten::copy_");
}

// Accelerators have more kernels for half precision than the CPU has.
bool lacks_half_kernel(const c10::Error& error) {
  return error.msg().ends_with("not implemented for 'Half'") ||
      error.msg().ends_with("not implemented for 'BFloat16'");
}

class HostKernel final : public c10::OperatorKernel {
 public:
  HostKernel(const c10::OperatorName& op, Key host_key)
      : host_keys_(host_key), neutral_(is_device_neutral(op)),
        shares_memory_(op.name == "aten::_lazy_clone"),
        reads_value_(op.name == "aten::_local_scalar_dense") {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) {
    // Read at the first call: reading every schema at load would slow `import torch`.
    std::call_once(read_, [&] {
      signature_.emplace(op);
      allocates_ = op.operator_name().name.rfind("aten::empty", 0) == 0;  // as a barrier does
    });
    count_use(!allocates_);
    auto* arguments = stack->data() + stack->size() - signature_->parameters.size();
    if (neutral_) {
      c10::DeviceGuard guard(arguments[0].toTensor().device());
      if (reads_value_) check_card_answers(arguments[0].toTensor().device());
      if (shares_memory_) allow_copy_on_write(arguments[0].toTensor().storage());
      op.redispatchBoxed(host_keys_, stack);
      return;
    }
    if (has_bad_card() && !only_allocates(op.operator_name())) {
      compute_and_spoil(op, arguments, stack);
    } else {
      compute(op, arguments, stack);
    }
  }

 private:
  void compute(const c10::OperatorHandle& op, c10::IValue* arguments, Stack* stack) const {
    auto device = signature_->check_devices(arguments);
    Aliases aliases(device.type() == kDevice ? device : resolve(kDevice));
    move_to_host(arguments, device, aliases);
    {
      c10::impl::ExcludeDispatchKeyGuard no_autocast(Key::AutocastCPU);
      try {
        op.redispatchBoxed(host_keys_, stack);
      } catch (const c10::Error& error) {
        if (!lacks_half_kernel(error)) throw;
        SIM_LIMIT(error.msg(), ": the CPU has no such kernel to compute with.");
      }
    }
    aliases.write_back();
    if (device.type() != kDevice) return;
    for (auto result = stack->end() - signature_->results; result != stack->end(); ++result) {
      map_tensors(*result, [&](const at::Tensor& tensor) { return aliases.to_device(tensor); });
    }
  }

  void compute_and_spoil(const c10::OperatorHandle& op, c10::IValue* arguments, Stack* stack) const {
    std::vector<c10::IValue> outputs;
    for (size_t i = 0; i < signature_->parameters.size(); ++i) {
      if (signature_->parameters[i].written) outputs.push_back(arguments[i]);
    }
    compute(op, arguments, stack);
    const auto& returns = op.schema().returns();
    for (size_t i = 0; i < returns.size(); ++i) {
      if (!returns[i].alias_info()) outputs.push_back((*stack)[stack->size() - returns.size() + i]);
    }
    for (const auto& output : outputs) for_each_tensor(output, spoil_if_on_bad_card);
  }

  void move_to_host(c10::IValue* arguments, c10::Device device, Aliases& aliases) const {
    const auto& parameters = signature_->parameters;
    // Written tensors first, so that one which is also read gets a single, writable alias.
    for (bool written : {true, false}) {
      for (size_t i = 0; i < parameters.size(); ++i) {
        if (parameters[i].kind != Parameter::Tensors || parameters[i].written != written) continue;
        map_tensors(arguments[i], [&](const at::Tensor& tensor) { return aliases.to_host(tensor, written); });
      }
    }
    if (device.type() != kDevice) return;
    for (size_t i = 0; i < parameters.size(); ++i) {
      auto kind = parameters[i].kind;
      if (kind == Parameter::Device) arguments[i] = c10::Device(c10::kCPU);
      if (kind == Parameter::Generator) arguments[i] = host_generator(arguments[i], device);
      TORCH_CHECK(kind != Parameter::PinMemory || arguments[i].isNone() || !arguments[i].toBool(),
                  "Only dense CPU tensors can be pinned");
    }
  }

  c10::DispatchKeySet host_keys_;
  bool neutral_, shares_memory_, reads_value_;
  std::once_flag read_;
  bool allocates_ = false;
  std::optional<Signature> signature_;
};

// Reached by ops that have no CPU kernel either.
void missing_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack*) {
  auto key = keys.highestPriorityTypeId();
  auto refusal = c10::str("Could not run '", op.operator_name(), "' with arguments from the '", key, "' backend");
  if (op.operator_name().getNamespace() == "aten") SIM_LIMIT(refusal, ": it has no CPU kernel to compute with.");
  TORCH_CHECK_NOT_IMPLEMENTED(false, refusal, ": it has no kernel for it.");
}

// As on CUDA, `module.to()` then keeps each parameter's object, which optimizers and lazy modules need.
bool can_take_data_of(const at::Tensor& self, const at::Tensor& from) {
  auto on_cpu = [](const at::Tensor& tensor) {
    auto keys = tensor.key_set();
    if (tensor.device().type() != kDevice) return keys;
    return keys.remove_backend(c10::BackendComponent::PrivateUse1Bit) | c10::DispatchKeySet(c10::BackendComponent::CPUBit);
  };
  auto keys = on_cpu(self), other = on_cpu(from);
  auto both = [&](Key key) { return keys.has(key) && other.has(key); };
  return keys == other || both(Key::CPU) || both(Key::SparseCPU) || both(Key::SparseCsrCPU);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", &can_take_data_of);
}
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", &can_take_data_of);
}

void autograd_not_implemented(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  at::impl::GetVariableHooks()->basic_autograd_not_implemented_fallback(op, keys, stack);
}

template <c10::BoxedKernel::BoxedKernelFunction_withDispatchKeys* kernel>
void register_fallback(Key key) {
  auto& dispatcher = c10::Dispatcher::singleton();
  if (dispatcher.hasBackendFallbackForDispatchKey(key)) return;
  keep_registered(dispatcher.registerFallback(
      key, c10::KernelFunction::makeFromBoxedFunction<kernel>(), "torchgraft simulator"));
}

}  // namespace

std::unique_ptr<c10::OperatorKernel> own_kernel(const c10::OperatorHandle& op) {
  if (!needs_own_kernel(op, Key::CPU)) return nullptr;
  return std::make_unique<HostKernel>(op.operator_name(), Key::CPU);
}

void call_own_kernel(c10::OperatorKernel& kernel, const c10::OperatorHandle& op, Stack* stack) {
  static_cast<HostKernel&>(kernel)(op, {}, stack);
}

// One registration per op, because a composite kernel would outrank a fallback.
SIM_EXPORT void sim_register_kernels() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(name);
    if (!op) continue;
    for (auto [key, host_key] : kLayouts) {
      if (needs_own_kernel(*op, host_key) && !op->hasKernelForDispatchKey(key)) {
        keep_registered(register_kernel(name, key, std::make_unique<HostKernel>(name, host_key)));
      }
    }
  }
  for (auto [key, host_key] : kLayouts) register_fallback<&missing_kernel>(key);
  register_fallback<&autograd_not_implemented>(Key::AutogradPrivateUse1);
}

void count_use(bool marks) {
  start_device();
  launches.fetch_add(1, std::memory_order_relaxed);
  if (device_mark && marks) *device_mark = 1;
}

SIM_EXPORT int64_t sim_kernel_launches() { return launches; }
SIM_EXPORT void sim_mark_use_at(char* place) { device_mark = place; }

}  // namespace sim
