// What the simulator needs to know about each argument of an op, and the device check.
#pragma once

#include "sim.h"

namespace sim {

// Where a tensor argument may live while the op runs on the device.
// The numbers are shared with registration.py.
enum class Placement { SameDevice = 0, CpuScalar = 1, Cpu = 2, Anywhere = 3 };

struct Parameter {
  enum Kind { Plain, Tensors, Device, Generator, PinMemory } kind;
  bool written;
  Placement placement;
};

class Signature {
 public:
  explicit Signature(const c10::OperatorHandle& op);

  // The device that the call runs on. Throws if its tensors are not where they must be.
  c10::Device check_devices(const c10::IValue* arguments) const;

  std::vector<Parameter> parameters;
  size_t results;

 private:
  const c10::FunctionSchema& schema_;
};

}  // namespace sim
