"""What each tokenizer class of transformers puts around a text, and how it splits and joins one."""

from dataclasses import dataclass, field
from typing import Any

from onmtlite.data.subword import WORD_MARK
from onmtlite.data.transforms.pretrained import LANGUAGE, MARIAN_TAG, NO_TIMESTAMPS, UNDETECTED, WHISPER_TAG

UNK, PAD, BOS, EOS, MASK = "<unk>", "<pad>", "<s>", "</s>", "<mask>"
FAIRSEQ_SPECIALS = (BOS, PAD, EOS, UNK)
WHISPER_END, WHISPER_START = "<|endoftext|>", "<|startoftranscript|>"
_STARTING_FROM_PAD = (UNK, PAD, PAD, EOS)

# In the order of their ids, which the SentencePiece files of these models do not record.
MBART_LANGUAGES = """
    ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM
    ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH
    mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES
    sl_SI
""".split()  # noqa: SIM905
M2M100_LANGUAGES = """
    af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr
    ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or
    pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu
""".split()  # noqa: SIM905

METASPACE = {"type": "Metaspace", "replacement": WORD_MARK, "prepend_scheme": "always", "split": True}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_ONE_SPACE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
_STRIP_SPACE = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
_STRIP_RIGHT = {"type": "Strip", "strip_left": False, "strip_right": True}


@dataclass(frozen=True)
class TokenizerFamily:
    """Like transformers 5, we take only the subwords and the character map from a model's tokenizer.json."""

    name: str  # the class in transformers
    backend: str = "tokenizers"
    before: tuple[str, ...] = ()  # on both sides
    tag_format: str = "{}"
    language_pattern: str = "(?!)"  # finds a language in its tag
    normalizers: tuple[dict[str, Any], ...] = ()  # after SentencePiece's character map
    pre_tokenizer: dict[str, Any] = field(default_factory=METASPACE.copy)
    decoder: dict[str, Any] = field(default_factory=METASPACE.copy)
    specials: tuple[str, str, str, str] = (UNK, PAD, EOS, EOS)  # unknown, pad, the decoder's start, and end


T5 = TokenizerFamily(
    "T5Tokenizer",
    pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, METASPACE]},
    specials=_STARTING_FROM_PAD,
)
BYT5 = TokenizerFamily("ByT5Tokenizer", "bytes", specials=_STARTING_FROM_PAD)
BART = TokenizerFamily("BartTokenizer", before=(BOS,), pre_tokenizer=_BYTE_LEVEL, decoder=_BYTE_LEVEL)
MBART_50 = TokenizerFamily(
    "MBart50Tokenizer",
    before=(LANGUAGE,),
    language_pattern="([a-z]{2}_[A-Z]{2})",
    normalizers=(_STRIP_RIGHT, _ONE_SPACE),
)
NLLB = TokenizerFamily(
    "NllbTokenizer",
    before=(LANGUAGE,),
    language_pattern="([a-z]{3}_[A-Z][a-z]{3})",
    normalizers=(_ONE_SPACE,),
)
M2M100 = TokenizerFamily("M2M100Tokenizer", "sentencepiece", (LANGUAGE,), "__{}__", r"__(\w+)__")
MARIAN = TokenizerFamily(
    "MarianTokenizer", "sentencepiece", (), MARIAN_TAG, ">>(.+)<<", specials=_STARTING_FROM_PAD
)
# Whisper writes a space before its first word too.
WHISPER = TokenizerFamily(
    "WhisperTokenizer",
    before=(LANGUAGE, WHISPER_TAG.format("transcribe"), NO_TIMESTAMPS),
    tag_format=WHISPER_TAG,
    language_pattern=r"<\|([a-z]{2,3})\|>",
    pre_tokenizer=_BYTE_LEVEL | {"add_prefix_space": True},
    decoder={"type": "Sequence", "decoders": [_BYTE_LEVEL, _STRIP_SPACE]},
    specials=(UNDETECTED, WHISPER_END, WHISPER_START, WHISPER_END),
)

BY_CLASS = {family.name: family for family in (T5, BYT5, BART, MBART_50, NLLB, M2M100, MARIAN, WHISPER)}
BY_CLASS |= {"MT5Tokenizer": T5, "RobertaTokenizer": BART}
BY_MODEL_TYPE = {"t5": T5, "mt5": T5, "bart": BART, "marian": MARIAN, "m2m_100": M2M100, "whisper": WHISPER}
