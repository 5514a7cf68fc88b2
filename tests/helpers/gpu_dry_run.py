"""Runs the GPU code path on meta tensors, and compiles its Triton kernels without a GPU.

Triton's interpreter accepts kernels that its compiler rejects, and does not model CUDA graphs.
Prints, as JSON, the compiled kernels and the operations that a CUDA graph could not capture.
"""

import json
import sys
from functools import partialmethod
from types import SimpleNamespace

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget

from helpers.tiny_models import create_tiny_model, get_tiny_split
from xf2t.config.generation import DecodingConfig
from xf2t.decoding.base import DecoderCapacity
from xf2t.decoding.constraints.forced_prefix import ForcedPrefix
from xf2t.decoding.engine import get_backend
from xf2t.decoding.glossary import Glossary
from xf2t.generation.generator import create_processors
from xf2t.models.loss import Seq2SeqBatch, compute_token_losses
from xf2t.models.t5 import T5
from xf2t.similarity.matching import create_phonetic_similarity

DEVICE = torch.device("meta")
compiled, uncapturable = set(), set()


class CaptureChecker(TorchDispatchMode):
    """Records operations on host tensors. Reading a value already raises on the meta device."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_cpu and (tensor.ndim or "copy" in str(operation)) for tensor in tensors):
            uncapturable.add(str(operation))
        return operation(*args, **kwargs or {})


def patch_triton_launch(capability):
    """Make each Triton launch only compile its kernel, for the CUDA compute `capability`."""

    def compile_kernel(kernel, run, *args, warmup, **kwargs):
        assert run(kernel, *args, warmup=True, **kwargs).asm["cubin"]
        compiled.add(kernel.__name__)

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
        )
    )
    triton.JITFunction.run = partialmethod(compile_kernel, triton.JITFunction.run)


def main(capability):
    patch_triton_launch(capability)
    T5.uses_triton = True
    bundle, examples = create_tiny_model(), get_tiny_split("test")[:4]
    batch, model = Seq2SeqBatch.from_examples(bundle, examples), bundle.model.to(DEVICE)
    model.dtype = torch.bfloat16
    sources, targets = batch.sources.pack(DEVICE), batch.targets.pack(DEVICE)
    with CaptureChecker():
        compute_token_losses(model, sources, targets, dropout=0.1, label_smoothing=0.1).sum().backward()

    model.prepare_for_inference(DEVICE, torch.bfloat16, bundle.metadata.output_vocab_size)
    capacity, backend = DecoderCapacity(8, 4, 32, 4096, DEVICE), get_backend(model)
    config = DecodingConfig(confidence=0.5, margin=2)
    logits_processor, rescorer = create_processors(
        bundle, Glossary.fit(examples, create_phonetic_similarity()), config, capacity
    )
    search = backend.search_class(
        backend.decoder_class(model, capacity), torch.zeros(model.output_vocab_size), config,
        logits_processor, ForcedPrefix(bundle, capacity, rescorer),
    )  # fmt: skip
    search._logit_bias = search._logit_bias.to(DEVICE)
    search._start_batch(batch.sources, examples)
    sampler = backend.sampler_class(backend.decoder_class(model, capacity), temperature=0.7)
    with CaptureChecker():
        search._step(capacity.batch_size, capacity.max_length)
        sampler._step(capacity.batch_size, capacity.max_length)
    print(json.dumps({"compiled": sorted(compiled), "uncapturable": sorted(uncapturable)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
