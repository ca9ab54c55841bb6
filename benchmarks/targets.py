"""What symgraph aims at."""

# The fastest peer's time over ours: what must be reached, and the goal.
RATIOS: dict[str, dict[str, tuple[float, float | None]]] = {
    "cuda": {
        "call": (2, 4),
        "chain": (0.97, 1),
        "layernorm": (1, 1.35),
        "xent": (1.3, 1.6),
        "pool": (3, 3.7),
        "ctc-short": (4, 8),
        "ctc-wide": (3.5, 7),
        "ctc-long": (4, 8),
        "mlp": (1.2, 2.5),
        "lenet": (1.3, 2.5),
        "ocr": (1.4, 2.5),
        "ocr-ragged": (2, None),
        "lstm": (0.5, 1.5),
        "resnet50": (0.9, 1.3),
        "gpt": (0.9, 1.25),
    },
    "cpu": {
        "call": (3, 10),
        "logp": (2, 4),
        "chain": (1, 2),
        "layernorm": (1, 1.5),
        "xent": (1.2, 2),
        "pool": (2, 4),
        "ctc-short": (2, 5),
        "mlp": (1, 1.2),
        "lenet": (1.3, 2.5),
        "ocr": (1, 1.5),
        "lstm": (1, 1.5),
    },
}

# Upper limits.
NEW_SHAPE_MILLISECONDS = 30
STARTUP_SHARE_OF_JAX = {"cuda": {"empty": 1, "filled": 0.6}, "cpu": {"empty": 1, "filled": 0.25}}
