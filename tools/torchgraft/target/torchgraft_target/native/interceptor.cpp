// Shows ops to Python before and after they run on the device, or lets Python answer for them.
// It stands above autograd, so it sees composite ops and the ops inside them alike. A dispatch
// mode sees neither, and makes torch take other paths. The other half is interception.py.
#include <ATen/core/dispatch/Dispatcher.h>

#include <map>
#include <set>

#define INTERCEPTOR_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using Key = c10::DispatchKey;
using Keys = c10::DispatchKeySet;
using Stack = torch::jit::Stack;

// Only torch's own C++ tests use this key. It comes before torch.func, autocast and autograd.
constexpr Key kOwnKey = Key::TESTING_ONLY_GenericMode;
const Keys kWrappers({Key::Python, Key::FuncTorchBatched, Key::FuncTorchGradWrapper, Key::Batched,
                      Key::Functionalize, Key::ZeroTensor});
// What is switched off while Python only looks.
const Keys kAboveKernels = c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset |
    Keys({kOwnKey, Key::Python, Key::PythonTLSSnapshot, Key::PythonDispatcher, Key::PreDispatch, Key::Tracer,
          Key::Functionalize, Key::FuncTorchDynamicLayerFrontMode, Key::FuncTorchDynamicLayerBackMode,
          Key::FuncTorchVmapMode, Key::VmapMode});

std::mutex lock;
std::set<std::string> sent_to_cpu;
int64_t watch_limit = 0;  // how many calls of one kind are shown
std::unordered_map<size_t, int64_t> watch_counts;
std::atomic<bool> shows_refusals{false};
std::string lost_error;  // the first that kept Python from seeing a call
std::atomic<int64_t> last_token{0};
thread_local int watched_callers = 0;

struct Call {
  bool on_device = false;
  bool opaque = false;  // it has a tensor that cannot be copied as plain numbers
  Keys keys;
  size_t kind = 0;  // calls of one kind differ only in their sizes and values

  void add(const c10::IValue& value) {
    if (value.isDevice()) {
      on_device |= !value.toDevice().is_cpu() && !value.toDevice().is_meta();
    } else if (value.isList() && !value.isIntList()) {
      for (const auto& item : value.toListRef()) add(item);
    } else if (value.isTensor() && value.toTensor().defined()) {
      add(*value.unsafeToTensorImpl());
    }
  }

  void add(const c10::TensorImpl& tensor) {
    keys = keys | tensor.key_set();
    opaque |= tensor.is_python_dispatch() || tensor.is_nested() || tensor.device_type() == c10::kMeta;
    if (opaque || tensor.device_type() == c10::kCPU) return;
    on_device = true;
    bool is_dense = tensor.has_storage() && !tensor.key_set().has_any(kWrappers);
    for (int trait : {static_cast<int>(c10::typeMetaToScalarType(tensor.dtype())), static_cast<int>(tensor.dim()),
                      is_dense && tensor.is_contiguous() ? 1 : 0, tensor.requires_grad() ? 1 : 0}) {
      kind = kind * 61 + trait;
    }
  }
};

c10::impl::GenericList last(const Stack& stack, size_t count) {
  c10::impl::GenericList values(c10::AnyType::get());
  for (auto value = stack.end() - count; value != stack.end(); ++value) {
    if (value->isTensor() && value->unsafeToTensorImpl()->is_wrapped_number() && !value->toTensor().is_cpu()) {
      auto plain = value->toTensor().tensor_data();  // Python takes wrapped numbers from the CPU only
      plain.unsafeGetTensorImpl()->set_wrapped_number(false);
      values.push_back(std::move(plain));
    } else {
      values.push_back(*value);
    }
  }
  return values;
}

Stack call_python(const char* name, Stack arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").redispatchBoxed(Keys(Key::CPU), &arguments);
  return arguments;
}

const char* text_of(const std::exception& error) {
  auto* own = dynamic_cast<const c10::Error*>(&error);
  return own ? own->what_without_backtrace() : error.what();
}

// Looking must never change what a test does.
void tell_python(const char* name, Stack arguments) {
  c10::impl::ExcludeDispatchKeyGuard only_kernels(kAboveKernels);
  at::DisableRecordFunctionGuard unobserved;
  try {
    call_python(name, std::move(arguments));
  } catch (const std::exception& error) {
    std::lock_guard<std::mutex> held(lock);
    if (lost_error.empty()) lost_error = c10::str("a call could not be seen: ", text_of(error));
  }
}

// Returns false if Python leaves this call to the device. With a `refusal`, the device has tried it.
bool answer_from_cpu(const c10::OperatorHandle& op, bool plain, Stack* stack, const c10::IValue& refusal = {}) {
  const auto& schema = op.schema();
  size_t count = schema.arguments().size();
  c10::impl::ExcludeDispatchKeyGuard no_interception(kOwnKey);
  auto answer =
      call_python("torchgraft::on_cpu", {schema.name(), schema.overload_name(), last(*stack, count), plain, refusal});
  if (answer[0].isNone()) return false;
  torch::jit::drop(*stack, count);
  for (const auto& result : answer[0].toListRef()) {
    stack->push_back(result.isNone() ? c10::IValue(at::Tensor()) : result);
  }
  return true;
}

void watch(const c10::OperatorHandle& op, Keys next, bool comparable, Stack* stack) {
  const auto& schema = op.schema();
  int64_t token = ++last_token;
  tell_python("torchgraft::before",
              {token, schema.name(), schema.overload_name(), last(*stack, schema.arguments().size()), comparable});
  try {
    struct Watched {
      Watched() { ++watched_callers; }
      ~Watched() { --watched_callers; }
    } watched;
    op.redispatchBoxed(next, stack);
  } catch (const std::exception& error) {
    tell_python("torchgraft::after", {token, last(*stack, 0), text_of(error)});
    throw;
  }
  size_t results = comparable ? schema.returns().size() : 0;
  tell_python("torchgraft::after", {token, last(*stack, results), c10::IValue()});
}

// If the device raises an error, Python may answer in its place.
void run_on_device(const c10::OperatorHandle& op, Keys next, bool plain, Stack* stack) {
  if (!shows_refusals) return op.redispatchBoxed(next, stack);
  Stack before = *stack;
  try {
    op.redispatchBoxed(next, stack);
  } catch (const std::exception& error) {
    *stack = std::move(before);
    if (!answer_from_cpu(op, plain, stack, text_of(error))) throw;
  }
}

bool is_sent_to_cpu(const std::string& name) {
  std::lock_guard<std::mutex> held(lock);
  return sent_to_cpu.count(name);
}

// The ops inside a watched op are always watched, or it would be blamed for their faults.
bool is_to_be_watched(const c10::OperatorHandle& op, const Call& call) {
  std::lock_guard<std::mutex> held(lock);
  if (!watch_limit) return false;
  auto& count = watch_counts[std::hash<c10::OperatorHandle>()(op) ^ call.kind];
  return ++count <= watch_limit || watched_callers;
}

void intercept(const c10::OperatorHandle& op, Keys keys, Stack* stack) {
  auto next = keys & Keys(Keys::FULL_AFTER, kOwnKey);
  const auto& name = op.operator_name().name;
  // A subclass is made from the result of `detach` or `alias`, if Python has not yet seen it.
  // An op with an autocast kernel comes here again, once its inputs are cast.
  if (!(name.starts_with("aten::") || shows_refusals) || name == "aten::detach" || name == "aten::alias" ||
      keys.has_any(c10::autocast_dispatch_keyset)) {
    return op.redispatchBoxed(next, stack);
  }
  Call call;
  for (const auto& argument : torch::jit::last(*stack, op.schema().arguments().size())) call.add(argument);
  if (!call.on_device || call.opaque) return op.redispatchBoxed(next, stack);

  auto local = c10::impl::tls_local_dispatch_key_set();
  auto active = (call.keys | local.included_) - local.excluded_;
  bool plain = !(active | call.keys).has_any(kWrappers) && !local.included_.has(Key::FuncTorchDynamicLayerFrontMode);
  if (is_sent_to_cpu(name)) {
    if (!answer_from_cpu(op, plain, stack)) run_on_device(op, next, plain, stack);
  } else if (is_to_be_watched(op, call)) {
    watch(op, next, plain && !active.has_any(c10::autocast_dispatch_keyset), stack);
  } else {
    run_on_device(op, next, plain, stack);
  }
}

// Until every op must be seen, only the named ops get a kernel, and all others run at full speed.
void register_kernels() {
  static auto& fallback = *new std::optional<c10::RegistrationHandleRAII>;
  static auto& kernels = *new std::map<std::string, std::vector<c10::RegistrationHandleRAII>>;
  static bool sees_every_op = false;
  auto& dispatcher = c10::Dispatcher::singleton();
  auto kernel = c10::KernelFunction::makeFromBoxedFunction<&intercept>();
  bool needs_every_op = watch_limit || shows_refusals;
  if (!fallback || (needs_every_op && !sees_every_op)) {
    sees_every_op = needs_every_op;
    fallback.reset();
    fallback = dispatcher.registerFallback(kOwnKey, sees_every_op ? kernel : c10::KernelFunction::makeFallthrough(),
                                           "torchgraft");
  }
  std::set<std::string> added;
  for (const auto& name : sent_to_cpu) {
    if (!sees_every_op && kernels.try_emplace(name).second) added.insert(name);
  }
  if (added.empty()) return;
  for (const auto& op : dispatcher.getAllOpNames()) {
    if (!added.count(op.name)) continue;
    kernels[op.name].push_back(dispatcher.registerImpl(op, kOwnKey, kernel, std::nullopt, nullptr, "torchgraft"));
  }
}

}  // namespace

// `ops` has a full name on each line. It acts on this thread, and on the backward passes that it starts.
INTERCEPTOR_EXPORT void interceptor_set(const char* ops, int64_t limit, bool refusals) {
  std::lock_guard<std::mutex> held(lock);
  sent_to_cpu.clear();
  std::istringstream lines(ops);
  for (std::string name; std::getline(lines, name);) sent_to_cpu.insert(name);
  watch_limit = limit;
  shows_refusals = refusals;
  lost_error.clear();
  watch_counts.clear();
  register_kernels();
  c10::impl::tls_set_dispatch_key_included(kOwnKey, limit || refusals || !sent_to_cpu.empty());
}

INTERCEPTOR_EXPORT const char* interceptor_lost_error() { return lost_error.c_str(); }
