"""PyTorch models whose tables and dense parameters live on Oarlock's servers."""

from oarlock.torch.embeddings import Embedding, EmbeddingBag
from oarlock.torch.job import Job, Slice, connect
from oarlock.torch.plain import PlainEmbedding, PlainEmbeddingBag, to_torch
from oarlock.torch.saved import load

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "Job",
    "PlainEmbedding",
    "PlainEmbeddingBag",
    "Slice",
    "connect",
    "load",
    "to_torch",
]
