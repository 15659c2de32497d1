"""The C interface through ctypes, for tests that pass what the Python package never would."""

import _ctypes
import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64
from ctypes import c_void_p as pointer

import numpy as np

CPU, CUDA = 0, 1
INVALID_ARGUMENT, INDEX_OUT_OF_RANGE, CHECK_FAILED, OUT_OF_MEMORY, UNSUPPORTED_MACHINE = range(1, 6)
INTERRUPTED, NO_DRIVER, NO_DEVICE, DEVICE_ERROR = range(7, 11)
DTYPES = {"bool": 1, "uint8": 2, "int16": 7, "uint64": 5, "int64": 9, "float32": 12}
DTYPES |= {"int32": 8, "float64": 13, "complex64": 14}
FUNCTIONS = (
    *("version", "entry", "input", "output", "state", "parameter", "report", "weights", "pool"),
    *("model_derive", "model_release", "instance_create", "instance_destroy", "call"),
    *("workspace_needed", "state_read", "state_write", "state_reset", "seed", "state_save"),
    *("state_load", "optional_input", "device", "instance_create_on"),
    *("model_derive_from_files", "instance_switch"),
)


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", pointer),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("sizes", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("device", c_int32),
        ("device_index", c_int32),
        ("flags", c_uint64),
    )

    @property
    def shape(self):
        return tuple(self.sizes[: self.rank])

    @property
    def numpy_dtype(self):
        return np.dtype(next(name for name, code in DTYPES.items() if code == self.dtype))

    def copy(self):
        """Of one that is dense and in host memory."""
        size = int(np.prod(self.shape)) * self.numpy_dtype.itemsize
        return np.frombuffer(ctypes.string_at(self.data, size), self.numpy_dtype).reshape(
            self.shape
        )


class Allocator(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("self", pointer),
        ("allocate", CFUNCTYPE(pointer, pointer, c_size_t, c_size_t)),
        ("release", CFUNCTYPE(None, pointer, pointer)),
    )


class Poll(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("self", pointer), ("should_stop", CFUNCTYPE(c_int32, pointer)))


class LaunchInfo(ctypes.Structure):
    _fields_ = (
        ("kernel", c_char_p),
        ("nodes", POINTER(c_char_p)),
        ("node_count", c_int64),
        ("flops", c_int64),
        ("bytes", c_int64),
    )


class Observer(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("self", pointer),
        ("begin", CFUNCTYPE(None, pointer, POINTER(LaunchInfo))),
        ("end", CFUNCTYPE(None, pointer, POINTER(LaunchInfo))),
    )


class Context(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("pool", pointer),
        ("allocator", POINTER(Allocator)),
        ("workspace", pointer),
        ("workspace_bytes", c_size_t),
        ("stream", pointer),
        ("observer", POINTER(Observer)),
        ("poll", POINTER(Poll)),
        ("device_allocator", POINTER(Allocator)),
    )


class Pool(ctypes.Structure):
    WORK = CFUNCTYPE(None, pointer, c_int64, c_int64, c_int32)
    RUN = CFUNCTYPE(None, pointer, WORK, pointer, c_int64, c_int64)
    _fields_ = (("size", c_size_t), ("self", pointer), ("threads", c_int32), ("run", RUN))


class WeightFiles(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("paths", POINTER(c_char_p)),
        ("path_count", c_int64),
        ("renames", pointer),
        ("rename_count", c_int64),
        ("flags", c_uint64),
    )


def pool_of_one(run):
    return Pool(ctypes.sizeof(Pool), None, 1, Pool.RUN(lambda _, *arguments: run(*arguments)))


def callbacks(kind, *functions):
    """A pointer to an `Allocator`, an `Observer` or a `Poll`. The functions do not get `self`."""
    wrapped = [
        prototype(lambda _, *arguments, function=function: function(*arguments))
        for (_, prototype), function in zip(kind._fields_[2:], functions, strict=True)
    ]
    return ctypes.pointer(kind(ctypes.sizeof(kind), None, *wrapped))


def view(array, address=None, device=CPU, device_index=0):
    """Describes the array, or one of its layout at another address."""
    integers = c_int64 * array.ndim
    strides = integers(*(stride // array.itemsize for stride in array.strides))
    data = array.ctypes.data if address is None else address
    shape = array.ndim, integers(*array.shape), strides
    tensor = Tensor(data, DTYPES[array.dtype.name], *shape, device, device_index)
    tensor.array = array
    return tensor


def tensors(items):
    views = [item if isinstance(item, Tensor) else view(item) for item in items]
    return (Tensor * len(views))(*views)


class Handle:
    def __init__(self, address):
        self.address = address

    def invoke(self, name, *arguments, result=c_int32):
        table = ctypes.cast(self.address, POINTER(POINTER(pointer)))[0]
        wide = [c_int64(x) if isinstance(x, int) else x for x in arguments]
        return CFUNCTYPE(result)(table[FUNCTIONS.index(name)])(pointer(self.address), *wide)

    def attempt(self, name, *arguments):
        message = ctypes.create_string_buffer(1024)
        if status := self.invoke(name, *arguments, message):
            raise Failure(status, message.value.decode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Model(Handle):
    def instance(self, device_index=None):
        made = pointer()
        if device_index is None:
            self.attempt("instance_create", byref(made))
        else:
            self.attempt("instance_create_on", device_index, byref(made))
        entry = self.invoke("entry", 0, result=POINTER(c_int64))
        return Instance(made.value, output_count=entry[2])

    def derive(self, **values):
        made, names = pointer(), (c_char_p * len(values))(*map(str.encode, values))
        self.attempt(
            "model_derive", names, tensors(values.values()), len(values), None, byref(made)
        )
        return Model(made.value)

    def derive_from_files(self, path, flags=0, pool=None):
        made, paths = pointer(), (c_char_p * 1)(bytes(path))
        files = WeightFiles(ctypes.sizeof(WeightFiles), paths, 1, flags=flags)
        context = Context(ctypes.sizeof(Context), pool and ctypes.addressof(pool))
        self.attempt("model_derive_from_files", byref(files), byref(context), byref(made))
        return Model(made.value)

    def close(self):
        self.invoke("model_release")


class Library(Model):
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.tensmith_model.restype = pointer
        super().__init__(self.library.tensmith_model())

    def close(self):
        _ctypes.dlclose(self.library._handle)


class Instance(Handle):
    def __init__(self, address, output_count):
        super().__init__(address)
        self.output_count = output_count

    def call(self, *inputs, outputs=None, on=CPU, **context):
        """Gives the outputs. Unless they are passed, the library provides them `on` a device."""
        given = tensors(inputs)
        results = tensors(outputs or [Tensor(device=on) for _ in range(self.output_count)])
        resources = Context(ctypes.sizeof(Context), **context)
        self.attempt("call", 0, given, len(given), results, len(results), byref(resources))
        return list(results)

    def __call__(self, *inputs, **context):
        return [output.copy() for output in self.call(*inputs, **context)]

    def switch(self, model):
        self.attempt("instance_switch", pointer(model.address))

    def read_state(self, name, into=None):
        value = tensors([Tensor() if into is None else into])
        self.attempt("state_read", name.encode(), value)
        return value[0]

    def write_state(self, name, value):
        self.attempt("state_write", name.encode(), tensors([value]))

    def close(self):
        self.invoke("instance_destroy")
