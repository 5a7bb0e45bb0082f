"""The ops that a test sends to the device. `native/recorder.cpp` writes what this reads."""

import ctypes
import mmap
import os
import struct
import sys
import tempfile

from .device import Device

HIDDEN_OPS = "torch's dispatcher does not see the backend's tensors as being on its device"
_SIZE = 1 << 20
# The offsets of the running op's line and of the line of the op that raised. Then the lengths of
# the two texts: that of the ops, and that of their warnings.
_HEADER = struct.Struct("4i")
_OPS_START = _HEADER.size + (1 << 16)
_NONE = -1


def new_notes_file() -> int:
    """Returns a descriptor that the host shares with each worker, also with one in a new interpreter."""
    with tempfile.TemporaryFile() as file:
        file.truncate(_SIZE)
        descriptor = os.dup(file.fileno())
    os.set_inheritable(descriptor, True)
    return descriptor


class Notes:
    def __init__(self, descriptor: int) -> None:
        self.memory = mmap.mmap(descriptor, _SIZE)

    def forget(self) -> None:
        _HEADER.pack_into(self.memory, 0, _NONE, _NONE, _NONE, 0)

    def read(self, raised: bool = False) -> tuple[str | None, str]:
        """Returns a line for each call, and the line of the one that runs, or that raised."""
        running_at, raised_at, length, _ = _HEADER.unpack_from(self.memory)
        if not 0 <= length <= _SIZE:
            return None, ""
        text = self.memory[_OPS_START : _OPS_START + length]
        offset = raised_at if raised else running_at
        line = b"" if offset == _NONE else text[offset:].partition(b"\n")[0]
        return text.decode(errors="replace"), line.decode(errors="replace")

    def warnings(self) -> str:
        """Returns those that the test's ops gave, whatever Python's filters did with them."""
        *_, length = _HEADER.unpack_from(self.memory)
        return self.memory[_HEADER.size : _HEADER.size + length].decode(errors="replace")


def load_problem(library: str) -> str:
    """Returns why the recorder does not load beside torch, or nothing."""
    try:
        ctypes.PyDLL(library)
    except OSError as error:
        return f"The recorder of ops does not load: {error}"
    return ""


class Recorder:
    def __init__(self, library: str, notes: int, device_type: str) -> None:
        self._path, self._device_type = library, device_type
        self.notes = Notes(notes)
        os.set_inheritable(notes, False)
        self._library: ctypes.PyDLL | None = None

    def begin_test(self) -> None:
        # It never imports torch: a file may have to set something up first.
        if self._path and "torch" in sys.modules:
            path, self._path = self._path, ""
            if not load_problem(path):
                self._library = ctypes.PyDLL(path)
                self._library.recorder_uses.restype = ctypes.c_int64
                address = ctypes.addressof(ctypes.c_char.from_buffer(self.notes.memory))
                self._library.recorder_start(ctypes.c_void_p(address))
        if self._library:
            self._library.recorder_clear()

    def uses(self) -> int | None:
        """Returns how many ops have used the device so far, or None if that is not recorded."""
        count = self._library.recorder_uses(self._device_type.encode()) if self._library else -1
        return count if count >= 0 else None


_trials: list[Recorder] = []  # kept, as the library goes on writing into their memory


def sees_ops(library: str, device: Device) -> bool:
    """Returns whether a copy to the device is recorded. A backend in Python may take it before torch does."""
    import torch

    _trials.append(recorder := Recorder(library, new_notes_file(), device.type))
    recorder.begin_test()
    before = recorder.uses()
    device.wait(device.put(torch.ones(2, dtype=torch.float32)))
    return recorder.uses() != before
