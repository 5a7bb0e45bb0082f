#include "signature.h"

#include <map>

namespace sim {
namespace {

// (op, argument) to placement; the argument "*" stands for all.
std::map<std::pair<std::string, std::string>, Placement> exceptions;

// "add_" and "add" follow one rule; "__and__" keeps its name.
std::string functional_name(const c10::OperatorName& op) {
  auto name = base_name(op);
  if (name.back() == '_' && name[name.size() - 2] != '_') name.pop_back();
  return name;
}

bool holds_tensors(const c10::TypePtr& type) {
  auto inner = type->containedTypes();
  return type->kind() == c10::TypeKind::TensorType ||
      std::any_of(inner.begin(), inner.end(), holds_tensors);
}

Parameter::Kind kind_of(const c10::Argument& argument) {
  auto type = argument.type();
  if (holds_tensors(type)) return Parameter::Tensors;
  if (auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (type->kind() == c10::TypeKind::DeviceObjType) return Parameter::Device;
  if (type->kind() == c10::TypeKind::GeneratorType) return Parameter::Generator;
  return argument.name() == "pin_memory" ? Parameter::PinMemory : Parameter::Plain;
}

// CUDA passes a 0-dim CPU operand of an elementwise op of two tensors by value.
bool is_binary_pointwise(const c10::OperatorHandle& op) {
  const auto& arguments = op.schema().arguments();
  auto inputs = std::count_if(arguments.begin(), arguments.end(), [](const c10::Argument& argument) {
    return !argument.is_out() && holds_tensors(argument.type());
  });
  if (inputs != 2) return false;
  // In-place and out variants often lack the tag that the functional one has.
  auto functional = "aten::" + functional_name(op.operator_name());
  for (const char* overload : {"", "Tensor", "Tensor_Tensor"}) {
    auto sibling = c10::Dispatcher::singleton().findSchema({functional, overload});
    if (sibling && sibling->hasTag(at::Tag::pointwise)) return true;
  }
  return op.hasTag(at::Tag::pointwise);
}

bool allows(const Parameter& parameter, const at::Tensor& tensor) {
  switch (parameter.placement) {
    case Placement::Anywhere:
      return true;
    case Placement::Cpu:
      return tensor.is_cpu();
    case Placement::CpuScalar:
      return tensor.is_cpu() && tensor.dim() == 0 && !parameter.written;
    default:
      return tensor.unsafeGetTensorImpl()->is_wrapped_number();
  }
}

}  // namespace

Signature::Signature(const c10::OperatorHandle& op)
    : results(op.schema().returns().size()), schema_(op.schema()) {
  auto name = functional_name(op.operator_name());
  auto usual = is_binary_pointwise(op) ? Placement::CpuScalar : Placement::SameDevice;
  for (const auto& argument : schema_.arguments()) {
    auto rule = exceptions.find({name, argument.name()});
    if (rule == exceptions.end()) rule = exceptions.find({name, "*"});
    // Batch norm updates its running statistics without saying so in its schema.
    bool written = (argument.alias_info() && argument.alias_info()->isWrite()) ||
        argument.name().rfind("running_", 0) == 0;
    parameters.push_back({kind_of(argument), written, rule == exceptions.end() ? usual : rule->second});
  }
}

c10::Device Signature::check_devices(const c10::IValue* arguments) const {
  std::optional<c10::Device> common, requested;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& parameter = parameters[i];
    if (parameter.kind == Parameter::Device && arguments[i].isDevice()) {
      requested = arguments[i].toDevice();
    }
    if (parameter.kind != Parameter::Tensors) continue;
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (allows(parameter, tensor)) return;
      if (!common) common = tensor.device();
      if (*common == tensor.device()) return;
      const auto& argument = schema_.arguments()[i].name();
      TORCH_CHECK(argument != "indices" || parameter.placement != Placement::Cpu,
                  "indices should be either on cpu or on the same device as the indexed tensor (",
                  *common, ")");
      TORCH_CHECK(false, "Expected all tensors to be on the same device, but found at least two devices, ",
                  *common, " and ", tensor.device(), "! (when checking argument ", argument, " of ",
                  schema_.name(), ")");
    });
  }
  if (requested && requested->type() == kDevice) return resolve(*requested);
  if (requested) return *requested;
  return common && common->type() == kDevice ? *common : resolve(kDevice);
}

SIM_EXPORT void sim_allow(const char* op, const char* argument, int placement) {
  exceptions[{op, argument}] = static_cast<Placement>(placement);
}

}  // namespace sim
