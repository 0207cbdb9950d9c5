"""What torch's own CUDA kernels do differently from its CPU kernels, as read from their source.

This knows nothing of samebits' tables, so that each checks the other. An op that is not listed can differ.
"""

import torch

aten = torch.ops.aten


def _names(text):
    return frozenset(text.split())


# One result for any arguments.
_EXACT = _names("""
    empty empty_strided resize fill zero eye tril_indices triu_indices efficientzerotensor local_scalar_dense
    cat flip roll tril triu channel_shuffle im2col chunk_cat split_with_sizes_copy repeat_interleave complex
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    gather index index_select index_fill take masked_fill masked_select masked_scatter where nonzero
    nonzero_static count_nonzero conj_physical eq ne lt le gt ge equal isnan isposinf isneginf isin signbit
    all any logical_and logical_or logical_xor logical_not abs neg sign copysign floor ceil trunc frac frexp
    nextafter heaviside nan_to_num argmax argmin cummax_helper cummin_helper searchsorted bucketize
    assert_async amp_update_scale
    nested_tensor_from_mask_left_aligned
""")
# One result for integers and booleans, in any order of evaluation.
_ON_INTEGERS = _names("""
    add sub mul sum nansum prod cumsum cumprod trace pow addcmul maximum minimum fmax fmin clamp clamp_min
    clamp_max relu threshold hardtanh sgn round arange bincount gcd lcm scatter_add scatter_reduce index_add
    index_reduce bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift lshift
    rshift ilshift irshift unique unique2 unique_dim unique_consecutive unique_dim_consecutive
""")
_EXTREMES = frozenset({"max", "min", "amax", "amin", "aminmax"})  # but for the sign of a zero
_FULL_FLOATS = (torch.float32, torch.float64)
_DIVISIONS = frozenset({"div", "floor_divide", "remainder", "fmod"})
_NO_INTEGER_KERNEL = frozenset({"mm", "bmm", "addmm", "baddbmm", "addbmm", "addmv", "dot", "vdot"})
_SIZED_BY_VALUES = _names("""
    local_scalar_dense equal nonzero masked_select bincount unique unique2 unique_dim unique_consecutive
    unique_dim_consecutive
""")


# Those that `can_differ` has a rule for.
AUDITED = _EXACT | _EXTREMES | {"copy", "scatter", "round"}


def name_of(op):
    return op._schema.name.removeprefix("aten::").strip("_")


def may_be_elsewhere(op, argument, x):
    """Whether this tensor need not be on the op's device."""
    name = name_of(op)
    if name == "copy":
        return True
    if x.is_cuda:
        return False
    if argument == "indices" and name in ("index", "index_put_impl"):
        return True
    takes_numbers = torch.Tag.pointwise in op.tags or name in (
        "floor_divide",
        "fill",
        "masked_fill",
        "index_fill",
    )
    is_target = argument == "out" or (argument == "self" and op._schema.name.endswith("_"))
    return (
        x.ndim == 0 and not is_target and (takes_numbers or (name, argument) == ("index_put_impl", "values"))
    )


def synchronises(op, given):
    """Why the host would wait for the device, if it would."""
    name = name_of(op)
    if name in _SIZED_BY_VALUES or (name == "repeat_interleave" and given.get("output_size") is None):
        return "reads values on the host"
    if name == "copy" and given["self"].device.type != given["src"].device.type and given["self"].numel():
        host = given["self"] if given["self"].is_cpu else given["src"]
        return None if given.get("non_blocking") and host.is_pinned() else "is a blocking copy"
    if name in ("index", "index_put_impl"):
        indices = [index for index in given["indices"] if index is not None]
        if any(index.is_cpu and index.ndim for index in indices):
            return "uploads its indices"
        fills = (
            name != "index" and len(indices) == 1 and given["values"].is_cpu and not given.get("accumulate")
        )
        if any(index.dtype in (torch.bool, torch.uint8) for index in indices) and not fills:
            return "counts a mask"
    if name in ("masked_fill", "index_fill") and getattr(given["value"], "is_cuda", False):
        return "reads its value on the host"
    return None


def _is_floating(value):
    if isinstance(value, list | tuple):
        return any(map(_is_floating, value))
    dtype = value.dtype if isinstance(value, torch.Tensor) else value
    return (
        dtype.is_floating_point or dtype.is_complex
        if isinstance(dtype, torch.dtype)
        else type(value) is float
    )


def _bytes(x):
    return (
        x.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)
    )


def _has_a_race(write, target):
    """`write(places, values)` is tried on the flat places, to see whether two different values meet."""
    places, values = write(torch.arange(target.numel()).view(target.shape))
    places, values = (x.reshape(-1) for x in torch.broadcast_tensors(places, values))
    kept = values.new_empty(target.numel()).index_put_([places], values)
    return not torch.equal(_bytes(kept[places]), _bytes(values))


def _races(name, given):
    target, index, dim = given["self"], given.get("index"), given.get("dim")
    if target.numel() == 0 or target.ndim == 0:
        return False
    if name == "scatter":
        if "src" not in given or index.numel() < 2:
            return False
        source = given["src"][tuple(map(slice, index.shape))]
        return _has_a_race(lambda places: (places.gather(dim, index), source), target)
    if name == "index_copy":
        return _has_a_race(lambda places: (places.index_select(dim, index), given["source"]), target)
    return _has_a_race(lambda places: (aten.index(places, given["indices"]), given["values"]), target)


def _cast_can_differ(source, dtype):
    if dtype is source.dtype or dtype is torch.bool:
        return None
    if dtype.is_floating_point and dtype.itemsize == 1:
        return "rounds and saturates float8 by the GPU's own instructions"
    if _is_floating(source) and not _is_floating(dtype):
        whole, limits = (source.real if source.is_complex() else source).double().trunc(), torch.iinfo(dtype)
        if not ((whole >= limits.min) & (whole < float(limits.max + 1))).all():
            return "saturates where the CPU wraps around"
    return None


def can_differ(op, given):
    """Why a GPU's result could differ from the CPU's, if it could. The tensors are on the host."""
    name, x = name_of(op), given.get("self")
    floating = _is_floating(list(given.values()))
    if torch.Tag.nondeterministic_seeded in op.tags:
        return "draws from the CUDA generator"
    if name in _EXACT or name in _EXTREMES:
        return None
    if name == "copy":
        return _cast_can_differ(given["src"], x.dtype)
    if name in ("scatter", "index_copy", "index_put_impl"):
        if given.get("accumulate") or given.get("reduce"):
            return "adds with atomics" if floating else None
        return "lets writes to one place race" if _races(name, given) else None
    if name == "sort":
        if not given.get("stable"):
            return "is not stable"
        odd = floating and (x.signbit() & (x.isnan() | (x == 0))).any()
        return "is a radix sort, which reads the sign of NaN and of zero" if odd else None
    if (name == "round" and "decimals" not in given) or (name == "sgn" and not x.is_complex()):
        return None
    if name in ("add", "sub") and given.get("alpha", 1) == 1 and getattr(x, "dtype", None) in _FULL_FLOATS:
        return None
    if floating:
        return "rounds in its own way"
    if name in _NO_INTEGER_KERNEL:
        raise NotImplementedError(f'"{name}_cuda" not implemented for {x.dtype}')
    if name in _DIVISIONS and (name != "div" or given.get("rounding_mode")):
        return "gives any value for a divisor of 0" if (torch.as_tensor(given["other"]) == 0).any() else None
    return None if name in _ON_INTEGERS else "is not known to break ties as the CPU does"
