"""A pretrained model's generation_config.json as our search options."""

from collections.abc import Mapping
from typing import Any

from onmtlite.search.base import SearchOptions

# Settings that would change the output and have no option here, with the value that turns each one off.
_UNSUPPORTED: dict[str, Any] = {
    "begin_suppress_tokens": [],
    "constraints": [],
    "diversity_penalty": 0,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": [],
    "force_words_ids": [],
    "guidance_scale": 1,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "repetition_penalty": 1,
    "sequence_bias": [],
    "stop_strings": [],
    "watermarking_config": {},
}
_UNSUPPORTED_IN_SAMPLING: dict[str, Any] = {
    "eta_cutoff": 0,
    "min_p": 0,
    "num_beams": 1,
    "top_h": 0,
    "typical_p": 1,
}


def search_defaults(generation: Mapping[str, Any], is_fine_tuned: bool = False) -> dict[str, Any]:
    """The options under which our search gives what transformers' `generate` does.

    A length limit below our own is left out, as it would cut outputs short. So is the minimum length of a
    fine-tuned model, which has learnt the lengths of its new targets.
    """
    given = _set(generation)
    defaults = {
        "beam_style": "transformers",
        "beam_size": given.get("num_beams", 1),
        "beam_early_stopping": given.get("early_stopping") is True,
        "alpha": max(given.get("length_penalty", 1.0), 0.0),
        "block_ngram_repeat": given.get("no_repeat_ngram_size", 0),
        "renormalize_logits": bool(given.get("renormalize_logits")),
        "force_eos": "forced_eos_token_id" in given,
    }
    # transformers' min_length and max_length count the decoder's start token.
    longest = given.get("max_new_tokens", given.get("max_length", 1) - 1)
    if longest > SearchOptions().max_length:
        defaults["max_length"] = longest
    shortest = given.get("min_new_tokens", given.get("min_length", 1) - 1)
    if shortest > 0 and not is_fine_tuned:
        defaults["min_length"] = shortest
    if given.get("do_sample"):
        top_p = given.get("top_p", 1.0)
        defaults |= {
            "beam_size": 1,
            "random_sampling_topk": given.get("top_k", 50) or -1,
            "random_sampling_topp": top_p if top_p < 1 else 0.0,
            "random_sampling_epsilon": given.get("epsilon_cutoff", 0.0),
            "random_sampling_temp": given.get("temperature", 1.0),
        }
    return defaults


def unsupported_settings(generation: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `search_defaults` cannot follow."""
    given = _set(generation)
    off = _UNSUPPORTED | (_UNSUPPORTED_IN_SAMPLING if given.get("do_sample") else {})
    found = {name: value for name, value in given.items() if value != off.get(name, value)}
    if "no_timestamps_token_id" in given:  # Whisper's own search suppresses them
        found.pop("begin_suppress_tokens", None)
    if given.get("early_stopping") == "never":
        found["early_stopping"] = "never"
    if given.get("length_penalty", 0) < 0:
        found["length_penalty"] = given["length_penalty"]
    # The vocabulary bans single tokens, and has one end token.
    if phrases := [ids for ids in given.get("bad_words_ids", ()) if len(ids) > 1]:
        found["bad_words_ids"] = phrases
    if isinstance(ends := given.get("eos_token_id"), list) and len(ends) > 1:
        found["eos_token_id"] = ends
    return found


def _set(generation: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in generation.items() if value is not None}
