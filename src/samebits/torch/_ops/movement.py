"""Ops that copy, select, compare or convert values, and so have one possible result. Views need no entry."""

from samebits.torch._table import Family

family = Family("movement")

family.stock("""
    _to_copy _unsafe_view _reshape_copy _local_scalar_dense clone copy copy_ lift_fresh_copy set_ resize_
    resize_as_ is_same_size is_set_to is_pinned _pin_memory _has_same_storage_numel
    _has_compatible_shallow_copy_type
    cat stack repeat flip roll rot90 tril triu diag_embed block_diag constant_pad_nd pixel_shuffle
    pixel_unshuffle channel_shuffle im2col unsafe_split unsafe_split_with_sizes
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    select_scatter slice_scatter diagonal_scatter as_strided_scatter
    select_backward slice_backward diagonal_backward masked_scatter_backward tril_indices triu_indices
    alias_copy as_strided_copy diagonal_copy expand_copy narrow_copy permute_copy select_copy slice_copy
    split_copy split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy
    view_copy
    embedding gather index _unsafe_index index_select index_fill take masked_fill masked_select masked_scatter
    scatter.src scatter.value where nonzero nonzero_static count_nonzero repeat_interleave
    _pack_padded_sequence complex _conj_physical conj_physical_
""")

family.stock("""
    eq ne lt le gt ge equal isnan isinf isposinf isneginf isin signbit all any _is_all_true _is_any_true
    logical_and logical_or logical_xor logical_not
    neg sign copysign floor ceil trunc round.default frac frexp nextafter heaviside nan_to_num hash_tensor
""")

family.stock("""
    _assert_async _assert_scalar _assert_tensor_metadata
    sym_size sym_stride sym_numel sym_storage_offset prim.device prim.layout
    profiler._record_function_enter profiler._record_function_enter_new profiler._record_function_exit
""")
