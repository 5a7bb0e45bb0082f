// Notes each op that is sent to a device, through the dispatcher's own callback.
// It writes into memory that the host process shares, so the notes outlive a crash.
// Every user waits for this file to compile: include as little as possible.
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <pthread.h>

#define RECORDER_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

constexpr int32_t kNone = -1;

// The layout is shared with recorder.py. `text` has a line for each distinct call, as
// "index_select float32 int64". `running` and `raised` are the offsets of such lines.
// `warnings` has a line for each distinct warning that those ops gave.
struct Notes {
  int32_t running, raised, length, warnings_length;
  char warnings[1 << 16];
  char text[(1 << 20) - (1 << 16) - 16];
};

struct Call {
  const char* name = nullptr;
  uint64_t dtypes = 0;  // a bit for each
  // That of the first floating-point tensor, or else of the first integer one.
  c10::ScalarType main = c10::ScalarType::Undefined;
  bool on_device = false;
  // Whether it has a tensor that Python dispatches, one on the backend's device, and that device.
  bool has_subclass = false, has_ours = false, names_ours = false;

  static int rank(c10::ScalarType dtype) {
    if (dtype == c10::ScalarType::Undefined) return 0;
    if (dtype == c10::ScalarType::Bool) return 1;
    return c10::isIntegralType(dtype, false) ? 2 : 3;
  }

  void add(c10::ScalarType dtype) {
    dtypes |= uint64_t{1} << static_cast<int>(dtype);
    if (dtype != main && rank(dtype) > rank(main)) main = dtype;
  }
};

struct Entry {
  Call call;
  int32_t offset;
};

struct Frame {
  const at::RecordFunction* function;
  int32_t offset;
  int exceptions;
  c10::WarningHandler* handler;  // the one that was in use when the op began
};

struct Thread {
  static constexpr int kDepth = 64;
  Frame frames[kDepth];
  int depth;
  bool unwinding;
};

Notes* notes = nullptr;
thread_local Thread this_thread;
c10::DeviceType ours = c10::DeviceType::COMPILE_TIME_MAX_DEVICE_TYPES;
std::atomic<int64_t> uses;

// An open hash table of the calls of this test, which is never more than half full.
constexpr size_t kSlots = 1 << 15;
Entry entries[kSlots];
size_t used_slots[kSlots / 2], used_count = 0;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool is_device(c10::DeviceType type) { return type != c10::kCPU && type != c10::kMeta; }

void look_at(const c10::IValue& value, Call& call) {
  if (value.isTensor()) {
    // Never `device()`, which calls into Python for some subclasses.
    auto* tensor = value.unsafeToTensorImpl();
    if (tensor == c10::UndefinedTensorImpl::singleton()) return;
    call.has_subclass |= tensor->is_python_dispatch();
    if (!is_device(tensor->device_type())) return;
    call.on_device = true;
    call.has_ours |= tensor->device_type() == ours;
    call.add(c10::typeMetaToScalarType(tensor->dtype()));
  } else if (value.isDevice()) {
    call.on_device |= is_device(value.toDevice().type());
    call.names_ours |= value.toDevice().type() == ours;
  } else if (value.isList()) {
    auto items = value.toListRef();
    if (items.empty() || !(items[0].isTensor() || items[0].isNone())) return;
    for (const auto& item : items) look_at(item, call);
  }
}

// A factory has no tensor on the device. Its options come as dtype, layout and device, in a row.
void add_requested_dtype(c10::ArrayRef<const c10::IValue> inputs, Call& call) {
  for (size_t i = 2; i < inputs.size(); ++i) {
    if (!inputs[i].isDevice() || !inputs[i - 2].isInt()) continue;
    auto number = inputs[i - 2].toInt();
    if (number >= 0 && number < c10::NumScalarTypes) call.add(static_cast<c10::ScalarType>(number));
  }
}

int32_t write_line(const Call& call) {
  std::string line = call.name + (std::strncmp(call.name, "aten::", 6) ? 0 : 6);
  auto append = [&](c10::ScalarType dtype) { line.append(" ").append(c10::getDtypeNames(dtype).first); };
  if (call.main != c10::ScalarType::Undefined) append(call.main);
  for (int number = 0; number < c10::NumScalarTypes; ++number) {
    auto dtype = static_cast<c10::ScalarType>(number);
    if ((call.dtypes >> number & 1) && dtype != call.main) append(dtype);
  }
  line += '\n';
  int32_t offset = notes->length;
  if (offset + line.size() > sizeof notes->text) return kNone;
  std::memcpy(notes->text + offset, line.data(), line.size());
  notes->length += line.size();
  return offset;
}

struct Locked {
  Locked() { pthread_mutex_lock(&lock); }
  ~Locked() { pthread_mutex_unlock(&lock); }
};

// An op's name stays at one address, so no text is compared.
int32_t line_of(const Call& call) {
  Locked locked;
  size_t slot = (reinterpret_cast<uintptr_t>(call.name) + call.dtypes * 31) * 0x9E3779B97F4A7C15 >> 49;
  for (; entries[slot].call.name; slot = (slot + 1) % kSlots) {
    const auto& known = entries[slot].call;
    if (known.name == call.name && known.dtypes == call.dtypes && known.main == call.main) {
      return entries[slot].offset;
    }
  }
  if (used_count == kSlots / 2) return kNone;
  entries[slot] = {call, write_line(call)};
  used_slots[used_count++] = slot;
  return entries[slot].offset;
}

// A vendor warns of a fallback only once, and the test that gets the warning may hide it.
struct WarningTap final : c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    if (notes) note(warning.msg() + '\n');
    for (int depth = this_thread.depth; depth--;) {
      if (auto* handler = this_thread.frames[depth].handler; handler != this) return handler->process(warning);
    }
    WarningHandler::process(warning);
  }

  static void note(const std::string& line) {
    Locked locked;
    size_t length = notes->warnings_length;
    if (length + line.size() > sizeof notes->warnings || memmem(notes->warnings, length, line.data(), line.size())) {
      return;
    }
    std::memcpy(notes->warnings + length, line.data(), line.size());
    notes->warnings_length += line.size();
  }
} tap;

// A call with a fake tensor, or under a dispatch mode, may only name the device. If it is real,
// it comes here again without them.
bool uses_device(const Call& call) {
  if (call.has_ours) return true;
  return call.names_ours && !call.has_subclass && !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Python);
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& function) {
  if (!notes) return nullptr;
  Call call;
  for (const auto& input : function.inputs()) look_at(input, call);
  if (!call.on_device) return nullptr;
  call.name = function.name();
  // Other names, such as those of autograd functions, are no ops.
  if (!std::strstr(call.name, "::")) return nullptr;
  if (uses_device(call)) uses.fetch_add(1, std::memory_order_relaxed);
  if (!call.dtypes) add_requested_dtype(function.inputs(), call);
  auto& thread = this_thread;
  int32_t offset = line_of(call);
  if (thread.depth == 0) notes->raised = kNone;  // the test went on, so it expected that error
  thread.unwinding = false;
  if (thread.depth == Thread::kDepth) return nullptr;
  thread.frames[thread.depth++] = {&function, offset, std::uncaught_exceptions(),
                                   c10::WarningUtils::get_warning_handler()};
  c10::WarningUtils::set_warning_handler(&tap);
  notes->running = offset;
  return nullptr;
}

void on_end(const at::RecordFunction& function, at::ObserverContext*) {
  auto& thread = this_thread;
  if (!thread.depth || thread.frames[thread.depth - 1].function != &function) return;
  const auto& frame = thread.frames[--thread.depth];
  c10::WarningUtils::set_warning_handler(frame.handler);
  if (!notes) return;
  if (std::uncaught_exceptions() > frame.exceptions && !std::exchange(thread.unwinding, true)) {
    notes->raised = frame.offset;
  }
  notes->running = thread.depth ? thread.frames[thread.depth - 1].offset : kNone;
}

}  // namespace

RECORDER_EXPORT void recorder_clear() {
  if (!notes) return;
  Locked locked;
  while (used_count) entries[used_slots[--used_count]].call.name = nullptr;
  notes->running = notes->raised = kNone;
  notes->length = notes->warnings_length = 0;
  this_thread.depth = 0;
}

// How many ops have used the device, or -1 if torch does not know its name.
RECORDER_EXPORT int64_t recorder_uses(const char* device_type) {
  try {
    ours = c10::Device(device_type).type();
  } catch (const c10::Error&) {
    return -1;
  }
  return uses;
}

RECORDER_EXPORT void recorder_start(void* memory) {
  notes = static_cast<Notes*>(memory);
  recorder_clear();
  // A test's forked child shares the memory, and must leave it alone.
  pthread_atfork(nullptr, nullptr, [] { notes = nullptr; });
  at::addGlobalCallback(
      at::RecordFunctionCallback(&on_start, &on_end).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
}
