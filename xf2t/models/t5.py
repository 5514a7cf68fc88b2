"""The T5 implementation that training, scoring and decoding all use.

It differs from Hugging Face's in two ways, which `hf_conversion` reverses. Projections of the same input are
fused into one matrix. Attention scores are scaled, so that all matrices can use the same initialization and
learning rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from xf2t.models.attention import AttentionFunction, PaddedAttention
from xf2t.models.layers import Activation, AddRMSNorm, Linear, RelativePositionBias
from xf2t.runtime.device import supports_triton
from xf2t.runtime.packing import PackedBatch

DECODER_START_ID = 0
"""The first input token of the decoder, which is also the padding token."""
EOS_ID = 1


@dataclass(frozen=True)
class T5Config:
    """The architecture of a T5. The fields have the names that `transformers.T5Config` uses."""

    vocab_size: int
    d_model: int
    num_heads: int
    d_ff: int
    num_layers: int
    """The number of encoder blocks."""
    num_decoder_layers: int
    d_kv: int = 64
    is_gated_act: bool = True
    """Whether the feed-forward activation is gated GELU rather than ReLU."""
    tie_word_embeddings: bool = True
    """Whether the LM head uses the embedding matrix."""
    scale_decoder_outputs: bool = True
    """Whether the decoder output is divided by sqrt(d_model) before the LM head."""
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6


@dataclass(frozen=True)
class AttentionContext:
    """The attention functions of one block, and the encoder keys and values if it is a decoder block."""

    self_attention: AttentionFunction
    cross_attention: AttentionFunction | None = None
    cross_kv: Tensor | None = None
    """The encoder keys and values, in the layout that `cross_attention` reads."""


class T5Block(nn.Module):
    """A pre-norm transformer block: self-attention, cross-attention if `is_decoder`, and feed-forward."""

    def __init__(self, config: T5Config, is_decoder: bool) -> None:
        super().__init__()
        self.config = config
        d_model, inner_dim = config.d_model, config.num_heads * config.d_kv
        self.self_attention_norm = AddRMSNorm(d_model, config.layer_norm_epsilon)
        self.self_attention_qkv = Linear(d_model, 3 * inner_dim)
        self.self_attention_out = Linear(inner_dim, d_model)
        if is_decoder:
            self.cross_attention_norm = AddRMSNorm(d_model, config.layer_norm_epsilon)
            self.cross_attention_q = Linear(d_model, inner_dim)
            self.cross_attention_kv = Linear(d_model, 2 * inner_dim)
            self.cross_attention_out = Linear(inner_dim, d_model)
        self.feed_forward_norm = AddRMSNorm(d_model, config.layer_norm_epsilon)
        self.feed_forward_in = Linear(d_model, config.d_ff * (2 if config.is_gated_act else 1))
        self.activation = Activation(config.is_gated_act)
        self.feed_forward_out = Linear(config.d_ff, d_model)

    def forward(
        self, residual: Tensor, hidden_states: Tensor, context: AttentionContext, dropout: float
    ) -> tuple[Tensor, Tensor]:
        """Return the new `residual` and the feed-forward output, both [tokens, d_model].

        `hidden_states` is the previous sublayer's output. Each norm adds its input to the residual.
        """
        residual, hidden_states = self.self_attention_norm(residual, hidden_states, dropout)
        queries, keys_values = self._split_heads(self.self_attention_qkv(hidden_states)).split([1, 2], 1)
        hidden_states = self.self_attention_out(
            context.self_attention(queries.squeeze(1), keys_values).flatten(1)
        )
        if context.cross_attention is not None and context.cross_kv is not None:
            residual, hidden_states = self.cross_attention_norm(residual, hidden_states, dropout)
            queries = self._split_heads(self.cross_attention_q(hidden_states)).squeeze(1)
            hidden_states = self.cross_attention_out(
                context.cross_attention(queries, context.cross_kv).flatten(1)
            )
        residual, hidden_states = self.feed_forward_norm(residual, hidden_states, dropout)
        return residual, self.feed_forward_out(self.activation(self.feed_forward_in(hidden_states), dropout))

    def project_cross_kv(self, encoder_hidden_states: Tensor) -> Tensor:
        """Return the keys and values of `encoder_hidden_states`, as [tokens, 2, num_heads, d_kv]."""
        return self._split_heads(self.cross_attention_kv(encoder_hidden_states))

    def _split_heads(self, projections: Tensor) -> Tensor:
        """Reshape `projections` [tokens, n * num_heads * d_kv] to [tokens, n, num_heads, d_kv]."""
        return projections.unflatten(1, (-1, self.config.num_heads, self.config.d_kv))


class T5Stack(nn.Module):
    """The blocks, the position bias and the final norm of the encoder or the decoder."""

    def __init__(self, config: T5Config, num_layers: int, is_decoder: bool) -> None:
        super().__init__()
        self.relative_attention_bias = RelativePositionBias(
            config.num_heads,
            config.relative_attention_num_buckets,
            config.relative_attention_max_distance,
            bidirectional=not is_decoder,
        )
        self.blocks = nn.ModuleList(T5Block(config, is_decoder) for _ in range(num_layers))
        self.final_layer_norm = AddRMSNorm(config.d_model, config.layer_norm_epsilon)

    def forward(self, hidden_states: Tensor, contexts: Sequence[AttentionContext], dropout: float) -> Tensor:
        """Run the blocks on the embeddings `hidden_states` [tokens, d_model], with one context per block."""
        residual = torch.zeros_like(hidden_states, dtype=torch.float32)
        for block, context in zip(self.blocks, contexts, strict=True):
            residual, hidden_states = block(residual, hidden_states, context, dropout)
        return self.final_layer_norm(residual, hidden_states, dropout)[1]


class T5(nn.Module):
    """A T5 encoder-decoder over packed sequences. Its weights are uninitialized until `init_weights`."""

    def __init__(self, config: T5Config) -> None:
        super().__init__()
        self.config = config
        self.dtype = torch.float32
        """The compute dtype. If `is_int8`, it applies to everything but the matmuls."""
        self.output_vocab_size = config.vocab_size
        """The LM head scores the token ids below this."""
        self.is_int8 = False
        self.embedding = nn.Embedding(
            config.vocab_size, config.d_model, _weight=torch.empty(config.vocab_size, config.d_model)
        )
        self.encoder = T5Stack(config, config.num_layers, is_decoder=False)
        self.decoder = T5Stack(config, config.num_decoder_layers, is_decoder=True)
        self.lm_head = Linear(config.d_model, config.vocab_size)
        if config.tie_word_embeddings:
            self.lm_head.register_parameter("weight", self.get_parameter("embedding.weight"))

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    @property
    def uses_triton(self) -> bool:
        """Whether attention runs in Triton, whose block sizes must be powers of two."""
        return supports_triton(self.device) and self.config.d_kv in (16, 32, 64, 128)

    @property
    def cache_dtype(self) -> torch.dtype:
        """The dtype of the KV cache. It is bf16 under int8, because attention is memory-bound."""
        return torch.bfloat16 if self.is_int8 else self.dtype

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    @torch.no_grad()
    def init_weights(self, seed: int) -> Self:
        """Sample the embedding from N(0, 1) and other matrices from N(0, 1 / in_features). Return `self`."""
        generator = torch.Generator().manual_seed(seed)
        for module in self.modules():
            if isinstance(module, Linear):
                module.weight.normal_(0, module.weight.shape[1] ** -0.5, generator=generator)
        self.embedding.weight.normal_(generator=generator)
        return self

    def prepare_for_inference(
        self, device: torch.device, dtype: torch.dtype, output_vocab_size: int | None = None
    ) -> Self:
        """Freeze the model in place, move it to `device`, and cast or quantize its linear layers to `dtype`.

        The LM head is truncated to its first `output_vocab_size` rows. Return `self`.
        """
        self.lm_head.weight = nn.Parameter(self.lm_head.weight[:output_vocab_size])
        self.output_vocab_size = len(self.lm_head.weight)
        self.to(device).requires_grad_(False)
        if dtype == torch.int8:
            return self._quantize_in_place()
        self.dtype = dtype
        for module in self.modules():
            if isinstance(module, Linear):
                module.to(dtype)
        return self

    def create_quantized_copy(self) -> Self:
        """Return an int8 copy of the current weights, whose gradients flow to this model's parameters."""
        quantized = type(self)(self.config)
        quantized.load_state_dict(self.state_dict(keep_vars=True), assign=True)
        quantized.embedding = self.embedding
        return quantized._quantize_in_place()

    def forward(self, sources: PackedBatch, decoder_inputs: PackedBatch, dropout: float = 0.0) -> Tensor:
        """Return the next-token logits at each position of `decoder_inputs`, [tokens, output_vocab_size]."""
        return self.lm_head(self.compute_hidden_states(sources, decoder_inputs, dropout))

    def compute_hidden_states(
        self,
        sources: PackedBatch,
        decoder_inputs: PackedBatch,
        dropout: float = 0.0,
        targets_per_source: int = 1,
    ) -> Tensor:
        """Return the input of the LM head, [tokens, d_model].

        `decoder_inputs` holds `targets_per_source` consecutive sequences for each sequence of `sources`.
        """
        cross_kvs = self.encode(sources, dropout)
        segment_ids = decoder_inputs.segment_ids
        self_attention = self._create_attention(
            segment_ids, segment_ids, self.decoder.relative_attention_bias(), causal=True
        )
        cross_attention = self._create_attention(segment_ids // targets_per_source, sources.segment_ids)
        contexts = [AttentionContext(self_attention, cross_attention, cross_kv) for cross_kv in cross_kvs]
        return self.decode(decoder_inputs.input_ids, contexts, dropout)

    def encode(self, sources: PackedBatch, dropout: float = 0.0) -> list[Tensor]:
        """Run the encoder, and return each decoder block's keys and values, [tokens, 2, num_heads, d_kv]."""
        bias = self.encoder.relative_attention_bias()
        context = AttentionContext(self._create_attention(sources.segment_ids, sources.segment_ids, bias))
        embeddings = self.embedding(sources.input_ids).to(self.dtype)
        hidden_states = self.encoder(embeddings, [context] * self.config.num_layers, dropout)
        return [
            block.project_cross_kv(hidden_states)
            for block in self.decoder.blocks
            if isinstance(block, T5Block)
        ]

    def decode(self, input_ids: Tensor, contexts: Sequence[AttentionContext], dropout: float = 0.0) -> Tensor:
        """Run the decoder on `input_ids` [tokens], and return the input of the LM head, [tokens, d_model]."""
        hidden_states = self.decoder(self.embedding(input_ids).to(self.dtype), contexts, dropout)
        return (
            hidden_states * self.config.d_model**-0.5 if self.config.scale_decoder_outputs else hidden_states
        )

    def _quantize_in_place(self) -> Self:
        from xf2t.models.quantization import convert_to_int8

        convert_to_int8(self)
        self.is_int8 = True
        return self

    def _create_attention(
        self,
        query_segment_ids: Tensor,
        key_segment_ids: Tensor,
        bias: Tensor | None = None,
        causal: bool = False,
    ) -> AttentionFunction:
        """Return this device's attention between tokens of equal segment id, for all blocks of a stack."""
        if self.uses_triton:
            from xf2t.kernels.triton.attention import TritonAttention

            return TritonAttention(query_segment_ids, key_segment_ids, bias, causal)
        if self.device.type == "cpu":
            from xf2t.kernels.cpu.attention import SpanAttention

            return SpanAttention.from_segment_ids(query_segment_ids, key_segment_ids, bias, causal)
        return PaddedAttention(query_segment_ids, key_segment_ids, bias, causal)
