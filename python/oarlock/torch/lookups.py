"""What served and plain tables both do. It is all PyTorch, and can be scripted or exported."""

import torch
from torch import Tensor
from torch.nn import functional


def find_rows(known: Tensor, weight: Tensor, ids: Tensor) -> Tensor:
    """The rows of `weight` for `ids`, or zeros. `known` has its ids, in ascending order."""
    if known.numel() == 0:
        return weight.new_zeros(ids.shape + weight.shape[1:])
    places = torch.searchsorted(known, ids.contiguous()).clamp(max=known.numel() - 1)
    return functional.embedding(places, weight) * (known[places] == ids).unsqueeze(-1)


def pool(
    rows: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    padding: int | None,
    include_last_offset: bool,
) -> Tensor:
    """One vector for each bag, from a row for each id. Padding counts for nothing."""
    if weights is not None:
        rows = rows * weights.unsqueeze(-1)
    count = ids.numel()
    # One more row, for padding to point at.
    table = functional.pad(rows.reshape(count, rows.shape[-1]), (0, 0, 0, 1))
    places = torch.arange(count, device=ids.device).reshape(ids.shape)
    skipped: int | None = None
    if padding is not None:
        places = places.masked_fill(ids == padding, count)
        skipped = count
    if offsets is None:
        starts = torch.arange(ids.shape[0], device=ids.device) * ids.shape[1]
        return functional.embedding_bag(
            places.flatten(), table, starts, mode=mode, padding_idx=skipped
        )
    return functional.embedding_bag(
        places,
        table,
        offsets.long(),
        mode=mode,
        include_last_offset=include_last_offset,
        padding_idx=skipped,
    )
