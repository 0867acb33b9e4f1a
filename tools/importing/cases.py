"""The kinds of model that are compared, as OpenNMT-py's flags."""

from dataclasses import dataclass

_TRANSFORMER = (
    "-encoder_type transformer -decoder_type transformer -heads 4 -transformer_ff {double} "
    "-param_init 0 -param_init_glorot -learning_rate 0.004"
)
_TIED = "-share_embeddings -share_decoder_embeddings"


@dataclass(frozen=True)
class Case:
    name: str
    flags: str
    majors: tuple[int, ...] = (1, 2, 3)
    has_features: bool = False
    # OpenNMT-py lets padding or other sentences reach these models' results, so it gets one at a time.
    depends_on_batch: bool = False

    @property
    def source(self) -> str:
        return "test.feats" if self.has_features else "test.src"

    @property
    def references(self) -> str:
        return "test.uncopied" if "-copy_attn" in self.flags else "test.tgt"


CASES = [
    Case("lstm", ""),
    Case("brnn-copy", "-encoder_type brnn -copy_attn", depends_on_batch=True),
    Case("gru-mlp", "-rnn_type GRU -global_attention mlp"),
    Case("features", "-feat_merge concat", has_features=True),
    Case("transformer", f"{_TRANSFORMER} -position_encoding {_TIED}"),
    Case("relative", f"{_TRANSFORMER} -max_relative_positions 4"),
    Case(
        "bridge-gate",
        "-encoder_type brnn -bridge -context_gate both -coverage_attn -param_init 0.5",
        majors=(1, 3),
        depends_on_batch=True,
    ),
    Case("mean", "-encoder_type mean -input_feed 0 -global_attention dot", majors=(2, 3)),
    Case(
        "sparsemax",
        "-layers 1 -global_attention_function sparsemax -generator_function sparsemax",
        majors=(1,),
    ),
    Case(
        "transformer-copy",
        f"{_TRANSFORMER} -position_encoding -copy_attn -feat_merge mlp",
        majors=(1,),
        has_features=True,
        depends_on_batch=True,
    ),
    Case(
        "rotary",
        f"{_TRANSFORMER} -max_relative_positions -1 -layer_norm rms -pos_ffn_activation_fn silu "
        "-self_attn_type scaled-dot -add_qkvbias -save_format safetensors",
        majors=(3,),
    ),
    Case(
        "concat",
        f"{_TRANSFORMER} -position_encoding -position_encoding_type SinusoidalConcat "
        "-pos_ffn_activation_fn gated-gelu -add_ffnbias",
        majors=(3,),
    ),
    Case("average", f"{_TRANSFORMER} -position_encoding -self_attn_type average -aan_useffn", majors=(2,)),
]
