"""What each plot shows, by the name of its file."""

CAPTIONS = {
    "speedup": "Each model's speed-up. A line is its 95% interval: where two overlap, it is a tie.",
    "speedup_curves": "Each backend's speed-ups in ascending order, over the models that all backends timed.",
    "compile_time": "Each model's compile time from empty caches, without the toolchain's start-up.",
    "compile_vs_speedup": "What a compile costs, against what it buys. Up and to the left is better.",
    "quality_vs_speed": "Up and to the right is better. No other cell beats a ringed one on both.",
    "scaling": "Samples per second at the same global batch, from one device to several.",
    "memory": "Each model's peak memory during the timed steps.",
    "changes": "What differs from the baseline, the worst first, and then the other step times.",
    "trends": "The history, over a constant set of models. A dotted line marks a step change.",
    "model_trends": "Each model's own line through the history. A ring marks a step change.",
}
