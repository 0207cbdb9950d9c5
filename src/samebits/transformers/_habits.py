"""What a model's own code does that makes a token's result follow more than the tokens before it."""

from typing import Any, NamedTuple


class RotaryScaling(NamedTuple):
    kind: str
    limit: int  # once a call has a longer sequence, all its tokens get other frequencies


def rotary_settings(config: Any) -> dict[str, Any]:
    return getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}


def rotary_scalings(config: Any) -> list[RotaryScaling]:
    """Those that follow the length. A model may have one for each type of layer."""
    settings, found = rotary_settings(config), []
    for each in (x for x in (settings, *settings.values()) if isinstance(x, dict)):
        if (kind := each.get("rope_type")) in ("dynamic", "longrope"):
            limit = each.get("original_max_position_embeddings") if kind == "longrope" else None
            found.append(RotaryScaling(kind, limit or config.max_position_embeddings))
    return found


def scans_in_chunks(module: Any) -> bool:
    """As Mamba-2 and gated delta networks do."""
    name = type(module).__name__
    is_mixer = any(word in name for word in ("Mamba", "Mixer"))
    return "DeltaNet" in name or (is_mixer and isinstance(getattr(module, "chunk_size", None), int))


def has_virtual_tokens(model: Any) -> bool:
    """PEFT's prompt and prefix tuning put them in front of a row, and so in front of its padding."""
    return bool(getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False))
