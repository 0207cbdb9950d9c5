"""Writes the table of docs/language-models.md, by running a tiny model of each architecture under samebits.

With --check, fails if the page is out of date. With names, only prints their rows.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import samebits.torch as sbt
from samebits._audit.check._language.causes import explain
from samebits._audit.check._language.decoder import Decoder
from samebits._audit.check._language.ways import REFUSED, Outcome, Trials
from samebits.reports import Report

PAGE = Path(__file__).parents[1] / "docs" / "language-models.md"
MARKER = "<!-- tools/architectures.py writes everything below this line. -->\n"
COLUMNS = ("A batch", "Left padding", "Cached steps", "Chunked prefill")
TOKENS = np.arange(20) * 7 % 59 + 3  # longer than the windows, chunks and rotary limits below

# Each config takes those of these settings that it has.
SIZES: dict[str, Any] = {
    "vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "max_position_embeddings": 64,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "rotary_dim": 4, "sliding_window": 8,
    "intermediate_size": 48, "ffn_dim": 48, "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
    "num_experts": 4, "num_local_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2,
    "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2,
}  # fmt: skip
LATENT = {
    "num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8, "v_head_dim": 8,
}  # fmt: skip
MAMBA_2 = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 4}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8,
    "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
}  # fmt: skip
LONGROPE = {"short_factor": [1.0] * 4, "long_factor": [2.0] * 4, "original_max_position_embeddings": 16}

PLAIN = """
apertus arcee biogpt bloom codegen cohere cohere2 ernie4_5 exaone4 falcon falcon_mamba gemma gemma2
gemma3_text glm glm4 glm4_moe gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe helium llama mamba
ministral mistral mixtral mpt nemotron olmo olmo2 olmo3 olmoe persimmon phi phi3 phimoe qwen2 qwen2_moe
qwen3 qwen3_moe seed_oss smollm3 stablelm starcoder2 xglm
"""

# The first word of a name is transformers' model type.
ARCHITECTURES: dict[str, dict[str, Any]] = {name: {} for name in PLAIN.split()} | {
    "bamba": {**MAMBA_2, "attn_layer_indices": [1]},
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "falcon_h1": {**MAMBA_2, "mamba_d_ssm": 64},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama with dynamic rotary scaling": {
        "max_position_embeddings": 16,
        "rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4},
    },
    "llama with yarn": {"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "rope_theta": 1e4}},
    "llama4_text": {"intermediate_size_mlp": 48, "attention_chunk_size": 8},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 4},
    "opt": {"word_embed_proj_dim": 32},
    "phi3 with longrope": {
        "original_max_position_embeddings": 16,
        "rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4, **LONGROPE},
    },
    "qwen3_5_text": DELTA,
    "qwen3_next": DELTA,
    "recurrent_gemma": {
        "block_types": ["recurrent", "attention"],
        "lru_width": 32,
        "attention_window_size": 8,
    },
    "rwkv": {"attention_hidden_size": 32},
}


def tiny(name: str, **changes: Any) -> Any:
    """A causal language model with random weights, in float32."""
    kind = transformers.CONFIG_MAPPING[name.split()[0]]
    usual, settings = kind(), {}
    for setting, value in SIZES.items():
        own = kind.attribute_map.get(setting, setting)
        if own in vars(usual) and not (setting == "sliding_window" and usual.sliding_window is None):
            settings[own] = value
    config = kind(**settings | ARCHITECTURES[name] | changes)
    with torch.random.fork_rng(devices=[]), sbt.invariant():
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config).eval()


def not_run(reason: str) -> str:
    """A refusal starts with its op."""
    return (
        f"refused: `{reason.removeprefix(REFUSED).split()[0]}`" if reason.startswith(REFUSED) else "not run"
    )


def cell(trials: Trials, outcome: Outcome) -> str:
    if outcome.failure:
        return not_run(outcome.failure)
    return (explain(trials, outcome).label or "differs") if outcome.gap else "same"


def row(name: str) -> str:
    trials = Trials(Decoder(sbt.wrap(tiny(name)), Report("check")), TOKENS)
    if trials.obstacle:
        cells = [not_run(trials.obstacle)] * len(COLUMNS)
    else:
        found = {outcome.way.title: cell(trials, outcome) for outcome in trials.all()}
        if (head := found.get("The head on the last token", "same")) != "same":
            found["A batch"] = f"head: {head}"
        cells = [found[column] for column in COLUMNS]
    kind, _, variant = name.partition(" ")
    return "| " + " | ".join([f"`{kind}` {variant}".strip(), *cells]) + " |"


def updated(page: str) -> str:
    lines = [f"| Model type | {' | '.join(COLUMNS)} |", "|---" * (len(COLUMNS) + 1) + "|"]
    lines += map(row, sorted(ARCHITECTURES))
    return page[: page.index(MARKER)] + MARKER + "\n" + "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(ARCHITECTURES):
        parser.error(f"no tiny config for {', '.join(sorted(unknown))}; add one to ARCHITECTURES")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    if options.names:
        print(*map(row, options.names), sep="\n")
    elif not options.check:
        PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
    elif (page := PAGE.read_text("utf-8")) != updated(page):
        sys.exit(f"{PAGE} is out of date; run python tools/architectures.py")


if __name__ == "__main__":
    main()
