# The only stage that reads records. A large run's models are shared out among its threads.
rule aggregate_records:
    input:
        plan=f"{RUN}/plan.json",
        jobs=sweep.flags,
    output:
        results=f"{RUN}/results.csv",
        summary=f"{RUN}/summary.csv",
        losses=[f"{RUN}/losses.csv"] if sweep.trains else [],
        serving=[f"{RUN}/serving.csv", f"{RUN}/latency_by_length.csv"] if sweep.serves else [],
        aggregate=f"{TASKS}/aggregate.jsonl",
    log:
        f"{RUN}/logs/aggregate_records.log",
    localrule: True
    conda:
        sweep.no_conda
    threads: 4
    params:
        run=sweep.run_path,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" aggregate_records {params.run:q} cores={threads} 2> {log:q}'


rule diff_baseline:
    input:
        plan=f"{RUN}/plan.json",
        aggregate=f"{TASKS}/aggregate.jsonl",
        baseline=sweep.baseline,
    output:
        diff=f"{RUN}/diff.csv",
        markdown=f"{RUN}/diff.md",
        junit=f"{RUN}/junit.xml",
        verdict=f"{RUN}/verdict.json",
        comparison=[f"{RUN}/compare.csv"] if sweep.compares else [],
        judged=f"{TASKS}/judged.json",
    log:
        f"{RUN}/logs/diff_baseline.log",
    localrule: True
    conda:
        sweep.no_conda
    params:
        run=sweep.run_path,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" diff_baseline {params.run:q} 2> {log:q}'
