"""A pretend GPU, which finds mixes of CPU and device tensors and counts what a real one pays for.

Its tensors report the device, but keep their values on the CPU, so owseg runs unchanged and gives
real results. There are two kinds, and each needs a process of its own:

- `pretend` is a backend of its own, on which all of training runs in float32.
- `cuda` takes CUDA's autocast rules and owseg's branches for CUDA. It cannot run a backward pass,
  for which autograd asks the driver, and it needs a CUDA build of torch.

It uses private parts of torch, and shows nothing of a GPU's own kernels, memory or speed.
"""

import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
from torch.optim import optimizer
from torch.utils import _foreach_utils, backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

KINDS = ("pretend", "cuda")
COPIES = {"copy_", "_to_copy"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
FILLS = {"fill_", "masked_fill", "masked_fill_", "index_fill"}
NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
NO_KERNEL |= {"_unsafe_view", "_local_scalar_dense"}
# The host needs a value from these, or the size of their result.
BLOCKING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "nms"}
BLOCKING |= {"_unique2", "unique_dim", "unique_consecutive"}


@dataclass
class Costs:
    """Counts by the line of owseg that caused them.

    Attributes:
        kernels: operators on the device that are not views or allocations.
        waits: copies in either direction, and operators whose result the host waits for.
    """

    kernels: Counter = field(default_factory=Counter)
    waits: Counter = field(default_factory=Counter)

    def take(self):
        """Return the counts so far, and start again from zero."""
        taken = Costs(+self.kernels, +self.waits)
        self.kernels.clear()
        self.waits.clear()
        return taken


COSTS = Costs()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host, device):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=device, **layout
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"A tensor on {self.device} cannot become an array. Call .cpu() first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = isinstance(self, torch.nn.Parameter)
        return copy

    def __repr__(self):
        return f"DeviceTensor({self.host}, {self.device})"


class Dispatching(TorchDispatchMode):
    """Also catches the operators that take no tensor, such as `torch.zeros(3, device=...)`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


def dispatch(operator, args, kwargs):
    """Check an operator's devices, run it on the CPU, and put its results on the device."""
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    on_device = [each for each in tensors if isinstance(each, DeviceTensor)]
    asked, name = kwargs.get("device"), operator._schema.name.partition("::")[2]
    if not on_device and not (asked and asked.type in KINDS):
        return operator(*args, **kwargs)
    check_devices(operator, name, args, tensors)
    if kwargs.get("non_blocking") and asked and asked.type == "pretend" and not on_device:
        raise RuntimeError("Apple's GPU may read a non-blocking copy's CPU tensor too late.")
    if kwargs.get("generator"):
        raise RuntimeError(f"{operator} on the device got a generator of the CPU.")
    target = (asked or (args[0] if name == "copy_" else on_device[0]).device).type
    count(operator, name, args, target)

    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda each: each.host, (args, kwargs))
    if asked:
        host_kwargs["device"] = torch.device("cpu")
    inputs = {id(each.host): each for each in on_device if operator._schema.is_mutable}

    def placed(host):
        if target not in KINDS:
            return host
        if host.dtype == torch.float64:
            raise TypeError(f"{operator} gives float64, which Apple's GPU does not have.")
        result = DeviceTensor(host, torch.device(target, 0))
        written = inputs.get(id(host), result)
        if (written.shape, written.stride()) != (host.shape, host.stride()):
            written.data = result
        return written

    return tree_map_only(torch.Tensor, placed, operator(*host_args, **host_kwargs))


def check_devices(operator, name, args, tensors):
    """Refuse what CUDA refuses. It does take indices and single numbers from the CPU."""
    if name in COPIES:
        return
    if name in INDEXING and isinstance(args[0], DeviceTensor):
        tensors = [values for values in args[2:3] if values.ndim]
    elif torch.Tag.pointwise in operator.tags or name in FILLS or name.startswith("_foreach"):
        written = args[0] if operator._schema.is_mutable else None
        tensors = [each for each in tensors if each.ndim or each is written]
    if any(each.is_cpu for each in tensors):
        raise RuntimeError(f"{operator} got tensors both on the CPU and on the device.")


def count(operator, name, args, target):
    if operator.is_view:
        return
    line = calling_line()
    source = args[1] if name == "copy_" else args[0] if name == "_to_copy" else None
    if isinstance(source, torch.Tensor) and source.device.type != target:
        COSTS.waits[line] += source.numel() > 0
        return
    indices = [each for each in args[1] if each is not None] if name in INDEXING else []
    COSTS.kernels[line] += name not in NO_KERNEL
    COSTS.waits[line] += sum(each.is_cpu or each.dtype == torch.bool for each in indices)
    COSTS.waits[line] += name in BLOCKING


def calling_line():
    frame = sys._getframe()
    while frame:
        if (module := frame.f_globals.get("__name__", "")).startswith("owseg."):
            return f"{module}:{frame.f_lineno}"
        frame = frame.f_back
    return "elsewhere"


def fused_attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
    """Stay one kernel, as on a GPU, where torch would ask the driver which one to take."""
    if query.is_cpu:
        options = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
        return torch._C._nn.scaled_dot_product_attention(query, key, value, attn_mask, **options)
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else query.dtype
    heads = [each.to(dtype) for each in (query, key, value)]
    heads = [each if each.stride(-1) == 1 else each.contiguous() for each in heads]
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf)
    mask = None if attn_mask is None else attn_mask.to(dtype)
    kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return kernel(*heads, dropout_p, is_causal, attn_mask=mask, scale=scale)[0]


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


CUDA_STAND_INS = {
    "torch.is_autocast_cache_enabled": lambda: False,  # Real inference mode caches no casts.
    "torch.cuda.is_available": lambda: True,
    "torch.cuda._lazy_init": lambda: None,
    "torch.cuda.device_count": lambda: 1,
    "torch.cuda.is_bf16_supported": lambda including_emulation=True: True,
    "torch.cuda.is_current_stream_capturing": lambda: False,
}


def _register(kind):
    if kind == "cuda":
        torch._C._ensureCUDADeviceGuardSet()
    elif not hasattr(torch, kind):
        backend_registration._setup_privateuseone_for_python_backend(kind, Backend())
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(device=...)` becomes a copy.
    torch.__future__.set_swap_module_params_on_conversion(True)  # A weight may change its class.
    for module in (optimizer, _foreach_utils):
        module._foreach_supported_types.append(DeviceTensor)


@contextmanager
def pretend_device(kind):
    """Make the device `kind` available, and yield its `Costs`."""
    import owseg.methods.registry  # noqa: F401  (Libraries look for a GPU when they are imported.)

    _register(kind)
    run_thread = threading.Thread.run
    stand_ins = {
        "threading.Thread.run": lambda thread: _dispatching(run_thread, thread),
        "torch.nn.functional.scaled_dot_product_attention": fused_attention,
        # In inference mode, composite operators would arrive whole and be counted once.
        "torch._C._InferenceMode": lambda is_on: torch.no_grad() if is_on else nullcontext(),
        "torch.Tensor.pin_memory": lambda tensor: tensor,
        "safetensors.torch._find_shared_tensors": lambda tensors: [],  # It reads addresses.
    }
    for name in dir(optimizer.Optimizer):
        if name.endswith("graph_capture_health_check"):  # It asks for the current stream.
            stand_ins[f"torch.optim.Optimizer.{name}"] = lambda self: None
    with ExitStack() as stack:
        for name, stand_in in (stand_ins | (CUDA_STAND_INS if kind == "cuda" else {})).items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(Dispatching())
        COSTS.take()
        yield COSTS


def _dispatching(work, *arguments):
    """A dispatch mode holds in one thread only."""
    with Dispatching():
        work(*arguments)
