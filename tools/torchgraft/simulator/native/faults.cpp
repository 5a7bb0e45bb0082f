// Faults on request. Each is a kernel laid over an op's own, so a sound device pays nothing.
#include <ATen/record_function.h>

#include <unistd.h>

#include <csignal>
#include <ctime>
#include <map>

#include "triggers.h"

namespace sim {
namespace {

using Key = c10::DispatchKey;

// The numbers are shared with faults.py.
enum class Kind { Values, Gradient, Dtype, Cpu, Unsupported, Fallback, Crash, Precision, Tail, Input, Overrun, Silent };

struct Fault {
  Kind kind;
  std::optional<at::ScalarType> dtype;  // the only one that it strikes
  Triggers triggers;
  std::atomic<int64_t> fired{0};
};

// All faults of one overload at one dispatch key. Only the newest kernel runs, so it applies them all.
using Faults = std::vector<std::weak_ptr<Fault>>;
auto& faults_by_kernel = *new std::map<std::string, Faults>;

std::atomic<uint64_t> unsupported_dtypes{0};

// Off by more than any tolerance in use, at every magnitude, and never by a mere factor.
at::Tensor skewed(const at::Tensor& tensor) {
  auto dtype = tensor.scalar_type();
  if (dtype == at::kBool) return tensor.logical_not();
  // These have hardly any arithmetic.
  if (c10::isBarebonesUnsignedType(dtype)) return skewed(tensor.to(at::kLong)).to(dtype);
  if (c10::isFloat8Type(dtype)) return skewed(tensor.to(at::kFloat)).to(dtype);
  if (dtype == at::kComplexHalf) return skewed(tensor.to(at::kComplexFloat)).to(dtype);
  if (c10::isIntegralType(dtype, false)) return tensor.bitwise_xor(1);
  return tensor.mul(1.25).add(tensor.abs().mul(0.125)).add(0.5);
}

at::ScalarType another_dtype(at::ScalarType dtype) {
  if (c10::isComplexType(dtype)) return dtype == at::kComplexFloat ? at::kComplexDouble : at::kComplexFloat;
  if (c10::isFloatingType(dtype)) return dtype == at::kFloat ? at::kHalf : at::kFloat;
  return dtype == at::kLong ? at::kInt : at::kLong;
}

// The ops that spoil a result must not meet a fault themselves, and are not the program's.
thread_local bool spoiling = false;
struct Spoiling {
  bool outer = std::exchange(spoiling, true);
  at::DisableRecordFunctionGuard unobserved;
  ~Spoiling() { spoiling = outer; }
};

// What a fault may depend on.
struct Call {
  // That of its first floating-point tensor on the device, or else of its first integer one.
  std::optional<at::ScalarType> dtype;

  static int rank(at::ScalarType dtype) {
    if (dtype == at::kBool) return 0;
    return c10::isIntegralType(dtype, false) ? 1 : 2;
  }

  void add(const c10::IValue& value) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (tensor.device().type() != kDevice) return;
      if (!dtype || rank(tensor.scalar_type()) > rank(*dtype)) dtype = tensor.scalar_type();
    });
  }
};

std::string cann_name(at::ScalarType dtype) {
  if (dtype == at::kFloat) return "DT_FLOAT";
  if (dtype == at::kDouble) return "DT_DOUBLE";
  std::string name = c10::str("DT_", c10::getDtypeNames(dtype).first);
  std::transform(name.begin(), name.end(), name.begin(), [](char letter) { return std::toupper(letter); });
  return name;
}

std::string kernel_name(const std::string& op) {
  std::string name = op.back() == '_' ? "aclnnInplace" : "aclnn";
  for (size_t at = op.rfind(':') + 1; at < op.size(); ++at) {
    if (op[at] != '_') name += std::isalnum(op[at - 1]) ? op[at] : static_cast<char>(std::toupper(op[at]));
  }
  return name;
}

void refuse(const c10::OperatorHandle& op, const Fault& fault) {
  TORCH_CHECK(fault.dtype, "CAUTION: The operator '", op.operator_name(),
              "' is not currently supported on the NPU backend.");
  std::string others;
  for (auto dtype : {at::kFloat, at::kHalf, at::kBFloat16, at::kInt, at::kLong}) {
    if (dtype != *fault.dtype) others += cann_name(dtype) + ",";
  }
  // As on a card, the reason is on the third line, among figures that differ in each call.
  char now[32];
  std::time_t seconds = std::time(nullptr);
  std::tm parts;
  std::strftime(now, sizeof now, "%F-%T", gmtime_r(&seconds, &parts));
  TORCH_CHECK(false, __func__, ":faults.cpp:", __LINE__, " NPU function error: call ", kernel_name(op.schema().name()),
              " failed, error code is 161002\n[ERROR] ", now, " (PID:", getpid(),
              ", Device:0, RankID:-1) ERR00100 PTA call acl api failed.\n[PID: ", getpid(), "] ", now,
              ".000.000 AclNN_Parameter_Error(EZ1001): Tensor self not implemented for ", cann_name(*fault.dtype),
              ", should be in dtype support list [", others, "].");
}

// As if the kernel computed in the next smaller dtype.
at::Tensor coarsened(const at::Tensor& tensor) {
  auto dtype = tensor.scalar_type();
  if (dtype == at::kFloat || dtype == at::kHalf) return tensor.to(at::kBFloat16).to(dtype);
  if (dtype == at::kComplexDouble) return tensor.to(at::kComplexFloat).to(dtype);
  return dtype == at::kDouble || dtype == at::kLong || dtype == at::kInt ? tensor.to(at::kFloat).to(dtype) : tensor;
}

void change_in_place(const at::Tensor& tensor, at::Tensor (*change)(const at::Tensor&)) {
  auto data = tensor.tensor_data();
  for (int64_t dim = 0; !data.is_nested() && dim < data.dim(); ++dim) {
    if (data.stride(dim) == 0) data = data.narrow(dim, 0, 1);  // an expanded tensor takes no writes
  }
  data.copy_(change(data));
}

// Spoils the last element of a tensor, or the one that follows it in its memory, if there is such.
bool skew_at_end(const at::Tensor& tensor, int64_t beyond) {
  if (tensor.is_nested()) return false;
  auto place = tensor.storage_offset() + beyond;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) place += (tensor.size(dim) - 1) * tensor.stride(dim);
  if (size_t(place + 1) * tensor.element_size() > tensor.storage().nbytes()) return false;
  change_in_place(tensor.tensor_data().as_strided({1}, {1}, place), skewed);
  return true;
}

bool is_dense_on_device(const at::Tensor& tensor) {
  return tensor.device().type() == kDevice && tensor.layout() == at::kStrided && !tensor.is_quantized();
}

at::Tensor spoil(const std::shared_ptr<Fault>& fault, const at::Tensor& result, bool aliased) {
  if (!is_dense_on_device(result)) return result;
  if (fault->kind == Kind::Gradient) {
    if (result.requires_grad() && !result.is_leaf()) {
      result.register_hook([held = std::weak_ptr(fault)](const at::Tensor& gradient) {
        if (!gradient.defined()) return gradient;
        Spoiling guard;
        if (auto fault = held.lock()) ++fault->fired;
        return skewed(gradient);
      });
    }
    return result;
  }
  if (fault->kind != Kind::Dtype && fault->kind != Kind::Cpu) {
    if (result.numel() == 0) return result;
    bool is_local = fault->kind == Kind::Tail || fault->kind == Kind::Overrun;
    if (!is_local) change_in_place(result, fault->kind == Kind::Precision ? coarsened : skewed);
    fault->fired += !is_local || skew_at_end(result, fault->kind == Kind::Overrun);
    return result;
  }
  if (aliased) return result;  // the caller's own tensor cannot change its dtype or device
  ++fault->fired;
  return fault->kind == Kind::Cpu ? result.cpu() : result.to(another_dtype(result.scalar_type()));
}

class FaultyKernel final : public c10::OperatorKernel {
 public:
  FaultyKernel(const Faults& faults, Key sound_key, std::unique_ptr<c10::OperatorKernel> own)
      : faults_(faults), sound_key_(sound_key), own_(std::move(own)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) {
    if (spoiling) return compute(op, stack);
    const auto& schema = op.schema();
    Call call;
    Stack arguments(stack->end() - schema.arguments().size(), stack->end());
    std::vector<c10::IValue> unreturned;  // as the lists that `_foreach_add_` writes
    at::Tensor first_read;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto& parameter = schema.arguments()[i];
      bool written = parameter.alias_info() && parameter.alias_info()->isWrite();
      if (written && schema.returns().empty()) unreturned.push_back(arguments[i]);
      if (!parameter.is_out()) call.add(arguments[i]);
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        if (!written && !first_read.defined() && is_dense_on_device(tensor) && tensor.numel()) first_read = tensor;
      });
    }
    bool is_factory = !call.dtype;
    auto faults = is_factory ? Striking() : striking(call, schema, arguments);
    interrupt(op, faults);
    compute_or_overlook(op, stack, arguments, faults);
    auto results = stack->end() - schema.returns().size();
    if (is_factory) {  // only its result tells its dtype
      std::for_each(results, stack->end(), [&](const auto& result) { call.add(result); });
      interrupt(op, faults = striking(call, schema, arguments));
    }
    Spoiling guard;
    for (const auto& fault : faults) {
      if (fault->kind == Kind::Input && first_read.defined()) fault->fired += skew_at_end(first_read, 0);
      if (interrupts(fault->kind) || fault->kind == Kind::Input || fault->kind == Kind::Silent) continue;
      for (size_t i = 0; i < schema.returns().size(); ++i) {
        bool aliased = schema.returns()[i].alias_info() != nullptr;
        map_tensors(results[i], [&](const at::Tensor& tensor) { return spoil(fault, tensor, aliased); });
      }
      for (const auto& written : unreturned) {
        for_each_tensor(written, [&](const at::Tensor& tensor) { spoil(fault, tensor, true); });
      }
    }
  }

 private:
  using Striking = std::vector<std::shared_ptr<Fault>>;

  static bool interrupts(Kind kind) {
    return kind == Kind::Unsupported || kind == Kind::Fallback || kind == Kind::Crash;
  }

  Striking striking(const Call& call, const c10::FunctionSchema& schema, const Stack& arguments) const {
    Spoiling guard;
    Striking found;
    for (const auto& held : faults_) {
      auto fault = held.lock();
      if (!fault || (fault->dtype && fault->dtype != call.dtype)) continue;
      if (fault->triggers.hold(schema, arguments)) found.push_back(std::move(fault));
    }
    return found;
  }

  // A kernel that checks no bounds reads some other element. Here that is the first.
  void compute_or_overlook(const c10::OperatorHandle& op, Stack* stack, Stack arguments, const Striking& faults) {
    auto silent = std::find_if(faults.begin(), faults.end(), [](auto& fault) { return fault->kind == Kind::Silent; });
    if (silent == faults.end()) return compute(op, stack);
    auto below = stack->size() - arguments.size();
    try {
      compute(op, stack);
    } catch (const std::exception&) {
      Spoiling guard;
      stack->resize(below);
      for (size_t i = 0; i < arguments.size(); ++i) {
        map_tensors(arguments[i], [&](const at::Tensor& tensor) {
          bool holds_indices = i > 0 && (tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kInt);
          return holds_indices && !op.schema().arguments()[i].alias_info() ? tensor.mul(0) : tensor;
        });
        stack->push_back(arguments[i]);
      }
      compute(op, stack);
      ++(*silent)->fired;
    }
  }

  void interrupt(const c10::OperatorHandle& op, const Striking& faults) {
    for (const auto& fault : faults) {
      if (!interrupts(fault->kind)) continue;
      ++fault->fired;
      if (fault->kind == Kind::Unsupported) refuse(op, *fault);
      if (fault->kind == Kind::Crash) std::raise(SIGSEGV);
      if (fault->kind == Kind::Fallback && !has_warned_.exchange(true)) {
        TORCH_WARN("CAUTION: The operator '", op.operator_name(), "' is not currently supported on the NPU backend ",
                   "and will fall back to run on the CPU. This may have performance implications.");
      }
    }
  }

  void compute(const c10::OperatorHandle& op, Stack* stack) {
    if (own_) {
      call_own_kernel(*own_, op, stack);
    } else {
      op.callBoxedForDispatchKey(sound_key_, *stack);
    }
  }

  const Faults& faults_;
  Key sound_key_;
  std::unique_ptr<c10::OperatorKernel> own_;
  std::atomic<bool> has_warned_{false};  // as torch_npu does: once for each op and process
};

// A call for one key finds only a kernel that was registered under that very key.
std::optional<Key> first_with_kernel(const c10::OperatorHandle& op, std::initializer_list<Key> keys) {
  auto found = std::find_if(keys.begin(), keys.end(), [&](Key key) { return op.hasKernelForDispatchKey(key); });
  return found == keys.end() ? std::nullopt : std::optional<Key>(*found);
}

struct Injection {
  std::shared_ptr<Fault> fault = std::make_shared<Fault>();
  std::vector<c10::RegistrationHandleRAII> kernels;
};

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void check_dtype_supported(at::ScalarType dtype) {
  auto unsupported = unsupported_dtypes.load(std::memory_order_relaxed);
  TORCH_CHECK(!(unsupported >> static_cast<int>(dtype) & 1),
              "dtype ", c10::getDtypeNames(dtype).first, " is not supported on this chip");
}

void spoil_if_on_bad_card(const at::Tensor& output) {
  bool plain = output.layout() == at::kStrided && !output.is_nested() && !output.is_quantized();
  if (spoiling || !plain || !gives_wrong_values(output.device())) return;
  Spoiling guard;
  auto data = output.tensor_data();
  // Every kernel does this, so a second time must not undo the first.
  data.copy_(c10::isIntegralType(data.scalar_type(), false) ? data.add(1) : skewed(data));
}

// Takes a tensor of the dtype, since ctypes cannot pass a torch.dtype.
SIM_EXPORT void sim_set_dtype_supported(const c10::TensorImpl* example, bool supported) {
  auto bit = uint64_t{1} << static_cast<int>(c10::typeMetaToScalarType(example->dtype()));
  supported ? unsupported_dtypes &= ~bit : unsupported_dtypes |= bit;
}

// Spoils one overload of an op, or all of them if `overload` is null. `example` has the only dtype to spoil.
SIM_EXPORT void* sim_inject(const char* op_name, const char* overload, int kind, const c10::TensorImpl* example) {
  Silence silence;  // torch warns when a kernel is overridden
  c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  auto injection = std::make_unique<Injection>();
  auto& fault = injection->fault;
  fault->kind = static_cast<Kind>(kind);
  if (example) fault->dtype = c10::typeMetaToScalarType(example->dtype());
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    if (name.name != op_name || (overload && name.overload_name != overload)) continue;
    auto op = dispatcher.findSchema(name);
    if (!op) continue;
    auto own = own_kernel(*op);
    // An implicit composite is gone by the time a call reaches the device's own key.
    bool implicit = !own && op->hasKernelForDispatchKey(Key::CompositeImplicitAutograd);
    bool at_autograd = implicit || fault->kind == Kind::Gradient;
    if (at_autograd) own.reset();
    // As in the dispatcher, an implicit composite outranks the autograd kernel that `narrow` has too.
    auto sound = implicit ? first_with_kernel(*op, {Key::AutogradCPU, Key::CompositeImplicitAutograd})
        : at_autograd ? first_with_kernel(*op, {Key::AutogradCPU, Key::Autograd, Key::CompositeImplicitAutograd})
        : first_with_kernel(*op, {Key::CPU, Key::CompositeExplicitAutogradNonFunctional,
                                  Key::CompositeExplicitAutograd});
    if (!sound) continue;
    auto key = at_autograd ? Key::AutogradPrivateUse1 : Key::PrivateUse1;
    auto& faults = faults_by_kernel[c10::str(name, " ", key)];
    std::erase_if(faults, [](const auto& held) { return held.expired(); });
    faults.push_back(fault);
    injection->kernels.push_back(
        register_kernel(name, key, std::make_unique<FaultyKernel>(faults, *sound, std::move(own))));
  }
  return injection->kernels.empty() ? nullptr : injection.release();
}

SIM_EXPORT void sim_narrow(void* injection, const char* trigger, const char* value) {
  static_cast<Injection*>(injection)->fault->triggers.add(trigger, value);
}

SIM_EXPORT int64_t sim_fired(void* injection) { return static_cast<Injection*>(injection)->fault->fired; }
SIM_EXPORT void sim_withdraw(void* injection) { delete static_cast<Injection*>(injection); }

}  // namespace sim
