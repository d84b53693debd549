"""CUDA's rules about where tensors live, enforced on a CPU, so that a misplaced tensor fails without a GPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


class PretendGpu(TorchFunctionMode):
    copies = 0  # between the host and the device, each of which makes the host wait

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        there = any(isinstance(tensor, OnGpu) for tensor in tensors)
        if name == "__get__" and there and function.__self__.__name__ in ("device", "is_cuda"):
            return DEVICE if function.__self__.__name__ == "device" else True
        named = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        if name == "to" and not named:
            there = isinstance(tensors[-1], OnGpu)
        elif named or name == "cpu":
            there = DEVICE in named
        elif name in ("numpy", "__array__"):
            assert not there, "a GPU tensor was read as an array"
        elif there and name not in ("copy_", "backward", "grad", "__set__", "_has_compatible_shallow_copy_type"):
            # A GPU tensor may be indexed from the host, and a lone number may live anywhere.
            checked = [args[0], *tree_leaves(args[2:])] if name in ("__getitem__", "__setitem__") else tensors
            hosted = [t for t in checked if isinstance(t, torch.Tensor) and not isinstance(t, OnGpu) and t.dim()]
            assert not hosted, f"{name} mixes devices"
        assert not (there and "generator" in kwargs), f"{name} draws on the GPU from a host generator"
        result = function(*args, **kwargs)
        moved = name in ("to", "cpu") and isinstance(args[0], OnGpu) != there
        self.copies += moved or (there and name in ("tensor", "new_tensor", "tolist"))
        if name in ("to", "cpu", "as_tensor") and isinstance(result, OnGpu) != there:
            return result.as_subclass(OnGpu if there else torch.Tensor)
        for leaf in tree_leaves(result):
            if there and type(leaf) is torch.Tensor and not any(leaf is tensor for tensor in tensors):
                leaf.__class__ = OnGpu
        return result


def move_to_pretend_gpu(model):
    """Moves a module's parameters, while a `PretendGpu` is active."""
    for module in model.modules():
        module._parameters = {name: value.to(DEVICE) for name, value in module._parameters.items()}
    return model
