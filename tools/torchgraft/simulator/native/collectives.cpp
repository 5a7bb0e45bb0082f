// Collectives: the device's process group is gloo, which is handed CPU aliases.
#include "aliases.h"
#include "signature.h"

namespace sim {
namespace {

// Sits on BackendSelect, just above torch's own kernel for the device, which it still
// needs: that one picks the device's process group, and refuses a group that has none.
class CollectiveKernel final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    keys = keys.remove(c10::DispatchKey::BackendSelect);
    if (keys.highestPriorityTypeId() != c10::DispatchKey::PrivateUse1) {
      op.redispatchBoxed(keys, stack);
      return;
    }
    Signature signature(op);
    auto* arguments = stack->data() + stack->size() - signature.parameters.size();
    Aliases aliases(signature.check_devices(arguments));
    for (size_t i = 0; i < signature.parameters.size(); ++i) {
      map_tensors(arguments[i], [&](const at::Tensor& tensor) { return aliases.to_host(tensor, true); });
    }
    try {
      op.redispatchBoxed(keys, stack);
    } catch (const std::exception& error) {
      std::string_view message = error.what();
      for (auto refusal : {"does not support", "Cannot use ReduceOp"}) {
        if (message.find(refusal) == message.npos) continue;
        SIM_LIMIT("collectives run over gloo: ", message.substr(0, message.find('\n')));
      }
      throw;
    }
    for (auto result = stack->end() - signature.results; result != stack->end(); ++result) {
      map_tensors(*result, [&](const at::Tensor& tensor) { return aliases.to_device(tensor); });
    }
  }
};

}  // namespace

SIM_EXPORT void sim_register_collectives() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    if (name.getNamespace() != "c10d") continue;
    auto op = dispatcher.findSchema(name);
    if (op && op->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1)) {
      keep_registered(
          register_kernel(name, c10::DispatchKey::BackendSelect, std::make_unique<CollectiveKernel>()));
    }
  }
}

}  // namespace sim
