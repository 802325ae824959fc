# When a failed cell keeps these from running, the error handler calls the same functions.


rule aggregate_records:
    input:
        sweep.measurements,
    output:
        touch(sweep.pattern("aggregate.done")),
    log:
        sweep.pattern("aggregate.log"),
    localrule: True
    conda:
        sweep.active_env
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" aggregate {output:q} 2> {log:q}'


rule diff_baseline:
    input:
        rules.aggregate_records.output,
    output:
        touch(sweep.pattern("diff.done")),
    log:
        sweep.pattern("diff.log"),
    localrule: True
    conda:
        sweep.active_env
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" diff {output:q} 2> {log:q}'


rule plot_results:
    input:
        rules.diff_baseline.output,
    output:
        touch(sweep.pattern("plot.done")),
    log:
        sweep.pattern("plot.log"),
    localrule: True
    conda:
        sweep.active_env
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" plot {output:q} 2> {log:q}'


# In a module no handler sets the exit status, so this job fails in its place.
rule pass_gate:
    input:
        rules.plot_results.output,
    output:
        touch(sweep.pattern("verdict.done")),
    log:
        sweep.pattern("verdict.log"),
    localrule: True
    conda:
        sweep.active_env
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" verdict {output:q} 2> {log:q}'


# For `snakemake --report`, which collects files that exist and runs nothing.
rule caption_plot:
    output:
        report(SHOWN_PLOT, caption="caption.rst", category="Plots"),
    log:
        SHOWN_LOG,
    localrule: True
    conda:
        sweep.active_env
    params:
        caption=caption_of,
    shell:
        "false"
