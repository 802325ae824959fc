"""What each chart shows, by the name of its file in plots/."""

CAPTIONS = {
    "speedup": "Right of the line at 1× is faster. A bar is a 95% interval, dotted if the two were not "
    "timed in turns. Where two bars overlap, it is a tie.",
    "speedup_curves": "Each backend's speed-ups in ascending order, over the models that all backends timed.",
    "compile_time": "Each model's compile time from empty caches, without the toolchain's start-up.",
    "compile_vs_speedup": "What a compile costs, against what it buys. Up and to the left is better.",
    "quality_vs_speed": "Up and to the right is better. No other cell beats a ringed one on both.",
    "scaling": "Samples per second at the same global batch, from one device to several.",
    "memory": "Each model's peak memory during the timed steps.",
    "changes": "Each cost over the baseline's, the worst first. Right of the line at 1× is worse.",
    "compared": "Each cost of side B over that of side A, the worst first. Right of the line at 1× is worse.",
    "trends": "All lines are over one set of models. A dashed one is over a past run, so it moves with the "
    "host. A dotted line marks a step change.",
    "model_trends": "Each cell's speed over its control, or over a past run if it has none. A ring "
    "or a dotted line marks a step change.",
}
