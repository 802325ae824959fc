# When a failed cell keeps these from running, the error handler calls the same functions.


rule aggregate_records:
    localrule: True
    input:
        sweep.measurements,
    output:
        touch(sweep.work + "/{call}/aggregate.done"),
    log:
        sweep.work + "/{call}/aggregate.log",
    params:
        job=sweep.job_command,
    shell:
        "exec {params.job:q} aggregate {output:q} 2> {log:q}"


rule diff_baseline:
    localrule: True
    input:
        rules.aggregate_records.output,
    output:
        touch(sweep.work + "/{call}/diff.done"),
    log:
        sweep.work + "/{call}/diff.log",
    params:
        job=sweep.job_command,
    shell:
        "exec {params.job:q} diff {output:q} 2> {log:q}"


rule plot_results:
    localrule: True
    input:
        rules.diff_baseline.output,
    output:
        touch(sweep.work + "/{call}/plot.done"),
    log:
        sweep.work + "/{call}/plot.log",
    params:
        job=sweep.job_command,
    shell:
        "exec {params.job:q} plot {output:q} 2> {log:q}"
