// torch_npu's cast to float64, which gives float32. The stand-in switches it on.
#include "sim.h"

namespace sim {
namespace {

class NarrowingCast final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) {
    auto* arguments = stack->data() + stack->size() - op.schema().arguments().size();
    auto &self = arguments[0], &dtype = arguments[1], &layout = arguments[2], &device = arguments[3];
    bool only_to_double = !dtype.isNone() && dtype.toScalarType() == at::kDouble &&
        layout.isNone() && device.isNone() && self.toTensor().scalar_type() != at::kDouble;
    if (only_to_double) {
      check_dtype_supported(at::kDouble);
      TORCH_WARN_ONCE("Device do not support double dtype now, dtype cast replace with float.");
      dtype = at::kFloat;
    }
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
  }
};

}  // namespace

SIM_EXPORT void sim_narrow_double_casts() {
  keep_registered(
      register_kernel({"aten::_to_copy", ""}, c10::DispatchKey::PrivateUse1, std::make_unique<NarrowingCast>()));
}

}  // namespace sim
