// What the simulator's sources need once "PrivateUse1" in them is respelt as "XPU".
#pragma once

#include <ATen/detail/XPUHooksInterface.h>
#include <c10/core/Storage.h>

#include <new>

namespace at {

struct SimulatedXPUHooks : XPUHooksInterface {
  void init() const override {}
  bool hasXPU() const override { return deviceCount() > 0; }
  DeviceIndex getNumGPUs() const override { return deviceCount(); }
  DeviceIndex current_device() const override { return getCurrentDevice(); }
  void deviceSynchronize(DeviceIndex) const override {}
  std::string showConfig() const override { return ""; }
  virtual void resizeXPUBytes(const c10::Storage&, size_t) const = 0;  // torch does this itself
};

// torch keeps the first hooks that it finds, and may have asked before a backend is loaded.
// Those are its empty ones, so ours are built in their place.
template <typename Hooks>
void RegisterXPUHooksInterface(Hooks* hooks) {
  static_assert(sizeof(Hooks) == sizeof(XPUHooksInterface));
  new (const_cast<XPUHooksInterface*>(&detail::getXPUHooks())) Hooks(*hooks);
}

}  // namespace at
