"""The compiled half of the simulator."""

import ctypes

from . import settings

# PyDLL keeps the GIL: these calls are short, and some release Python-owned objects.
library = ctypes.PyDLL(settings.library_path())
library.sim_kernel_launches.restype = ctypes.c_int64
library.sim_inject.restype = ctypes.c_void_p
library.sim_inject.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p]
library.sim_narrow.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p]
library.sim_fired.restype = ctypes.c_int64
library.sim_fired.argtypes = library.sim_withdraw.argtypes = [ctypes.c_void_p]
library.sim_set_dtype_supported.argtypes = [ctypes.c_void_p, ctypes.c_bool]
