// Shows ops to Python before and after they run on the device, or lets Python answer for them.
// It stands above autograd, so it sees composite ops and the ops inside them alike. A dispatch
// mode sees neither, and makes torch take other paths. The other half is interception.py.
#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <bit>
#include <chrono>
#include <map>
#include <set>

#define INTERCEPTOR_EXPORT extern "C" __attribute__((visibility("default")))

// From Python's stable interface, as its headers need not be installed.
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int);
void PyErr_Fetch(void**, void**, void**);
void PyErr_NormalizeException(void**, void**, void**);
void PyErr_Restore(void*, void*, void*);
void PyErr_Clear();
void* PyObject_Str(void*);
const char* PyUnicode_AsUTF8(void*);
void Py_DecRef(void*);
}

namespace {

using Key = c10::DispatchKey;
using Keys = c10::DispatchKeySet;
using Stack = torch::jit::Stack;
using Modes = c10::impl::TorchDispatchModeTLS;

// Only torch's own C++ tests use this key. It comes before torch.func, autocast and autograd.
constexpr Key kOwnKey = Key::TESTING_ONLY_GenericMode;
const Keys kWrappers({Key::Python, Key::FuncTorchBatched, Key::FuncTorchGradWrapper, Key::Batched,
                      Key::Functionalize, Key::ZeroTensor});
// What is switched off while Python only looks. The judge has dispatch modes of its own.
const Keys kAboveKernels = c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset |
    Keys({kOwnKey, Key::PythonDispatcher, Key::PreDispatch, Key::Tracer, Key::Functionalize, Key::VmapMode,
          Key::FuncTorchDynamicLayerFrontMode, Key::FuncTorchDynamicLayerBackMode, Key::FuncTorchVmapMode});

// In a long job, a kind of call is shown again only while this allowance lasts, and then ever more rarely.
constexpr int64_t kAllowanceBytes = 256 << 20, kLeastBytesOfCall = 128 << 10;
constexpr size_t kMostKinds = 1 << 17;

std::mutex lock;
std::set<std::string> sent_to_cpu, always_watched;
int64_t watch_limit = 0;  // how many calls of one kind are shown
std::unordered_map<size_t, int64_t> watch_counts;
std::atomic<bool> shows_refusals{false};
std::string lost_error;  // the first that kept Python from seeing a call
std::atomic<int64_t> last_token{0}, calls_made{0};
std::atomic<uint64_t> device_wrappers{0};  // the keys of the wrappers that every tensor on the device has
thread_local int callers = 0, watched_callers = 0;
thread_local bool in_primitive = false;  // the innermost caller is one
thread_local int64_t autocasts = 0;

// These are set for a long job.
int64_t allowance = 0;
void (*on_new_nodes)(int64_t first, int64_t end) = nullptr;
void (*on_each_second)() = nullptr;

struct Nested {
  int& depth;
  explicit Nested(int& counter) : depth(counter) { ++depth; }
  ~Nested() { --depth; }
};

template <typename Visit>
void for_each_leaf(const c10::IValue& value, Visit visit) {
  if (!value.isList()) return visit(value);
  for (const auto& item : value.toListRef()) for_each_leaf(item, visit);
}

Keys wrappers_of_device() { return Keys(Keys::RAW, device_wrappers); }

// A lazy device has functional tensors, and one that is written in Python may have a subclass.
// It looks only once the device is in use, as a script may have to fork or choose its cards first.
void learn_wrappers(c10::Device device) {
  static std::atomic<bool> is_known{false};
  if (is_known || Modes::any_modes_set() || is_known.exchange(true)) return;
  c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set, c10::default_excluded_set);
  at::DisableRecordFunctionGuard unobserved;
  try {
    auto keys = at::empty({1}, at::kFloat).zero_().to(device).key_set();
    device_wrappers = (keys & Keys({Key::Python, Key::PythonTLSSnapshot, Key::Functionalize})).raw_repr();
  } catch (const std::exception&) {
    // The call that is about to run will meet the same error.
  }
}

struct Call {
  std::optional<c10::Device> device;
  Keys keys;
  bool opaque = false;  // it has a tensor that cannot be copied as plain numbers

  explicit Call(c10::ArrayRef<c10::IValue> arguments) {
    for (const auto& argument : arguments) for_each_leaf(argument, [&](const auto& leaf) { add(leaf); });
  }

 private:
  void add(const c10::IValue& value) {
    if (value.isDevice()) return add(value.toDevice());
    if (!value.isTensor() || !value.toTensor().defined()) return;
    const auto& tensor = *value.unsafeToTensorImpl();
    keys = keys | tensor.key_set();
    opaque |= tensor.is_nested() || tensor.key_set().has_backend(c10::BackendComponent::MetaBit);
    if (opaque) return;
    bool on_device = tensor.device_type() != c10::kCPU;
    if (on_device) add(tensor.device());
    auto wrappers = on_device ? wrappers_of_device() : Keys();
    opaque |= tensor.is_python_dispatch() && !wrappers.has(Key::Python);
    // The backend has unwrapped it. A primitive only passes it on to ATen, and is not to blame for that.
    opaque |= callers && !in_primitive && !tensor.key_set().has_all(wrappers);
  }

  void add(c10::Device named) {
    if (named.is_cpu() || named.is_meta()) return;
    learn_wrappers(named);
    device = named;
  }
};

// Calls of one kind differ only in their values, and in numbers of one magnitude and alignment.
struct Kind {
  size_t hash;
  int64_t bytes = 0;

  Kind(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) : hash(std::hash<c10::OperatorHandle>()(op)) {
    for (const auto& argument : arguments) for_each_leaf(argument, [&](const auto& leaf) { add(leaf); });
  }

 private:
  const void* first_memory_ = nullptr;

  void mix(uint64_t trait) { hash = (std::rotl(hash, 23) ^ trait) * 0x9e3779b97f4a7c15; }

  static int alignment(uint64_t number) { return number ? 1 + std::min(std::countr_zero(number), 6) : 0; }

  void add_whole(int64_t number) {
    uint64_t size = number < 0 ? -static_cast<uint64_t>(number) : number;
    mix(number < 0);
    mix(size <= 16 ? size : 8 * std::bit_width(size - 1) + alignment(size));
  }

  void add_real(double number) {
    if (std::abs(number) < 1e15 && number == std::trunc(number)) return add_whole(static_cast<int64_t>(number));
    mix(std::isnan(number) ? 2 : number < 0);
    mix(std::ilogb(number));
  }

  void add(const c10::IValue& value) {
    mix(value.isNone() + 2 * value.isDouble());
    if (value.isInt()) add_whole(value.toInt());
    if (value.isDouble()) add_real(value.toDouble());
    if (value.isBool()) mix(value.toBool());
    if (value.isString()) mix(std::hash<std::string>()(value.toStringRef()));
    if (value.isTensor() && value.toTensor().defined()) add(*value.unsafeToTensorImpl());
  }

  void add(const c10::TensorImpl& tensor) {
    auto dtype = c10::typeMetaToScalarType(tensor.dtype());
    mix(static_cast<int>(dtype));
    mix(tensor.key_set().raw_repr() ^ tensor.requires_grad());
    if (tensor.is_wrapped_number() && tensor.is_cpu() && tensor.storage_initialized()) {
      if (dtype == at::kDouble) add_real(*static_cast<const double*>(tensor.data()));
      if (dtype == at::kLong) add_whole(*static_cast<const int64_t*>(tensor.data()));
    }
    if (tensor.has_symbolic_sizes_strides()) return;
    for (auto size : tensor.sizes()) add_whole(size);
    int64_t held = tensor.numel() * tensor.itemsize();
    if (tensor.layout() == at::kStrided && !tensor.key_set().has_any(kWrappers - wrappers_of_device())) {
      add_strides(tensor);
      if (const auto* memory = tensor.unsafe_storage().unsafeGetStorageImpl()) {
        mix(memory == first_memory_);
        first_memory_ = first_memory_ ? first_memory_ : memory;
        held = std::max(held, memory->sym_nbytes().maybe_as_int().value_or(0));
      }
    }
    bytes += held;
  }

  void add_strides(const c10::TensorImpl& tensor) {
    auto sizes = tensor.sizes(), strides = tensor.strides();
    int64_t after = 1, dense = 1;  // the next stride, and the one that would leave no gap beside it
    for (auto dim = sizes.size(); dim--; after = strides[dim], dense = after * sizes[dim]) {
      mix(strides[dim] < 2 ? strides[dim] : 2 + (strides[dim] == dense) + 2 * (strides[dim] < after));
    }
    mix(alignment(tensor.storage_offset()));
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

// The error that an op has thrown. If it came from Python it is still set there, and would spoil any call.
class Thrown {
 public:
  std::string text;

  explicit Thrown(const std::exception& error) {
    int held = PyGILState_Ensure();
    PyErr_Fetch(&parts_[0], &parts_[1], &parts_[2]);
    if (parts_[0]) {
      PyErr_NormalizeException(&parts_[0], &parts_[1], &parts_[2]);
      void* words = PyObject_Str(parts_[1]);
      if (const char* bytes = words ? PyUnicode_AsUTF8(words) : nullptr) text = bytes;
      Py_DecRef(words);
      PyErr_Clear();
    }
    PyGILState_Release(held);
    if (text.empty()) text = text_of(error);
    if (text.empty()) text = "an error with no message";
  }

  ~Thrown() {
    int held = PyGILState_Ensure();
    for (void* part : parts_) Py_DecRef(part);
    PyGILState_Release(held);
  }

  [[noreturn]] void rethrow() {
    int held = PyGILState_Ensure();
    if (parts_[0]) PyErr_Restore(parts_[0], parts_[1], parts_[2]);
    parts_ = {};
    PyGILState_Release(held);
    throw;
  }

 private:
  std::array<void*, 3> parts_{};
};

// Looking must never change what a test does. Returns Python's answer, if it is a yes.
bool tell_python(const char* name, Stack arguments) {
  auto modes = Modes::get_state();
  auto restore = c10::make_scope_exit([&, keys = c10::impl::tls_local_dispatch_key_set()] {
    Modes::set_state(std::move(modes));
    c10::impl::_force_tls_local_dispatch_key_set(keys);
  });
  Modes::set_state({});
  auto keys = c10::impl::tls_local_dispatch_key_set();
  keys.excluded_ = (keys.excluded_ | kAboveKernels) - wrappers_of_device() - c10::python_ks;
  c10::impl::_force_tls_local_dispatch_key_set(keys);
  at::DisableRecordFunctionGuard unobserved;
  try {
    auto answer = call_python(name, std::move(arguments));
    return !answer.empty() && answer[0].toBool();
  } catch (const std::exception& error) {
    std::lock_guard<std::mutex> held(lock);
    if (lost_error.empty()) lost_error = c10::str("a call could not be seen: ", text_of(error));
    return false;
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

// Python may ask for a call that went wrong to be made again on the CPU.
void watch(const c10::OperatorHandle& op, Keys next, bool plain, Stack* stack) {
  const auto& schema = op.schema();
  int64_t token = ++last_token, autocasts_before = autocasts;
  Stack before = *stack;
  auto is_redone = [&](size_t results, bool comparable, c10::IValue error) {
    if (!tell_python("torchgraft::after", {token, last(*stack, results), comparable, std::move(error)})) return false;
    *stack = std::move(before);
    return answer_from_cpu(op, plain, stack);
  };
  tell_python("torchgraft::before", {token, schema.name(), schema.overload_name(), last(*stack, schema.arguments().size())});
  try {
    Nested watched(watched_callers);
    op.redispatchBoxed(next, stack);
  } catch (const std::exception& error) {
    Thrown thrown(error);
    if (!is_redone(0, plain && autocasts == autocasts_before, thrown.text)) thrown.rethrow();
    return;
  }
  bool comparable = plain && autocasts == autocasts_before;  // or the ops inside it had other dtypes
  is_redone(comparable ? schema.returns().size() : 0, comparable, {});
}

// If the device raises an error, Python may answer in its place.
void run_on_device(const c10::OperatorHandle& op, Keys next, bool plain, Stack* stack) {
  if (!shows_refusals) return op.redispatchBoxed(next, stack);
  Stack before = *stack;
  try {
    op.redispatchBoxed(next, stack);
  } catch (const std::exception& error) {
    *stack = std::move(before);
    Thrown thrown(error);
    if (!answer_from_cpu(op, plain, stack, thrown.text)) thrown.rethrow();
  }
}

bool is_sent_to_cpu(const std::string& name) {
  std::lock_guard<std::mutex> held(lock);
  return sent_to_cpu.count(name);
}

// The ops inside a watched op are always watched, or it would be blamed for their faults.
bool is_to_be_watched(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  if (!watch_limit) return false;
  Kind kind(op, arguments);
  std::lock_guard<std::mutex> held(lock);
  if (watch_counts.size() > kMostKinds) watch_counts.clear();
  uint64_t count = ++watch_counts[kind.hash];
  if (count <= static_cast<uint64_t>(watch_limit) || always_watched.count(op.operator_name().name)) return true;
  bool is_affordable = allowance > kind.bytes;
  if (is_affordable) allowance -= std::max(kind.bytes, kLeastBytesOfCall);
  bool is_power_of_eight = std::has_single_bit(count) && std::countr_zero(count) % 3 == 0;
  return is_affordable || watched_callers || (on_each_second && is_power_of_eight);
}

// Each thread counts autograd's nodes for itself.
int64_t node_number(uint64_t thread, uint64_t in_thread) { return thread << 40 | (in_thread & ((1LL << 40) - 1)); }

// Follows each outermost call of a long job.
void report_progress() {
  thread_local int64_t known_nodes = 0;
  thread_local auto last_time = std::chrono::steady_clock::time_point();
  if (int64_t nodes = at::sequence_number::peek(); nodes != known_nodes) {
    auto thread = at::RecordFunction::currentThreadId();
    on_new_nodes(node_number(thread, std::exchange(known_nodes, nodes)), node_number(thread, nodes));
  }
  if (auto now = std::chrono::steady_clock::now(); now - last_time > std::chrono::seconds(1)) {
    last_time = now;
    on_each_second();
  }
}

void route(const c10::OperatorHandle& op, Keys keys, Stack* stack) {
  auto next = keys & Keys(Keys::FULL_AFTER, kOwnKey);
  const auto& name = op.operator_name().name;
  // An op with an autocast kernel comes here again, once its inputs are cast.
  bool casts = keys.has_any(c10::autocast_dispatch_keyset);
  autocasts += casts;
  bool is_primitive = name.starts_with("prims::"), is_torchs = is_primitive || name.starts_with("aten::");
  // A subclass is made from the result of `detach` or `alias`, if Python has not yet seen it.
  if (!(is_torchs || shows_refusals) || name == "aten::detach" || name == "aten::alias" || casts) {
    return op.redispatchBoxed(next, stack);
  }
  auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  Call call(arguments);
  if (!call.device || call.opaque) return op.redispatchBoxed(next, stack);

  ++calls_made;
  Nested caller(callers);
  auto leave = c10::make_scope_exit([outer = std::exchange(in_primitive, is_primitive)] { in_primitive = outer; });
  auto local = c10::impl::tls_local_dispatch_key_set();
  auto wrappers = (call.keys - wrappers_of_device()) | (local.included_ - local.excluded_);
  bool plain = !wrappers.has_any(kWrappers) && !local.included_.has(Key::FuncTorchDynamicLayerFrontMode);
  if (is_sent_to_cpu(name)) {
    if (!answer_from_cpu(op, plain, stack)) run_on_device(op, next, plain, stack);
  } else if (is_to_be_watched(op, arguments)) {
    watch(op, next, plain, stack);
  } else {
    run_on_device(op, next, plain, stack);
  }
}

void intercept(const c10::OperatorHandle& op, Keys keys, Stack* stack) {
  int64_t calls_before = calls_made;
  route(op, keys, stack);
  if (on_each_second && !callers && calls_made != calls_before) report_progress();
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
  always_watched.clear();
  allowance = 0;
  on_each_second = nullptr;
  register_kernels();
  c10::impl::tls_set_dispatch_key_included(kOwnKey, limit || refusals || !sent_to_cpu.empty());
}

// `new_nodes` hears of the numbers of autograd's nodes, from the line that has made them.
INTERCEPTOR_EXPORT void interceptor_follow_long_job(void (*new_nodes)(int64_t, int64_t), void (*each_second)()) {
  allowance = kAllowanceBytes;
  on_new_nodes = new_nodes;
  on_each_second = each_second;
}

INTERCEPTOR_EXPORT void interceptor_watch_always(const char* op) {
  std::lock_guard<std::mutex> held(lock);
  always_watched.insert(op);
}

INTERCEPTOR_EXPORT int64_t interceptor_running_node() {
  auto node = torch::autograd::get_current_node();
  return node ? node_number(node->thread_id(), node->sequence_nr()) : -1;
}

INTERCEPTOR_EXPORT void interceptor_set_for_thread(bool is_on) { c10::impl::tls_set_dispatch_key_included(kOwnKey, is_on); }
INTERCEPTOR_EXPORT int64_t interceptor_calls_made() { return calls_made; }
INTERCEPTOR_EXPORT const char* interceptor_lost_error() { return lost_error.c_str(); }
