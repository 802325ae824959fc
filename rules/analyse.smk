# When a lost job keeps these and the report's rules from running, `onerror` calls the same functions.


rule aggregate_records:
    input:
        plan=sweep.plan,
        records=sweep.results,
    output:
        results=f"{RUN}/results.csv",
        summary=f"{RUN}/summary.csv",
        losses=[f"{RUN}/losses.csv"] * sweep.trains,
    log:
        f"{RUN}/logs/aggregate_records.log",
    localrule: True
    conda:
        sweep.active_env
    params:
        run=sweep.root,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" aggregate_records {params.run:q} 2> {log:q}'


# For update_baseline. The baseline is the user's file, which no failed job may delete.
rule accept_results:
    input:
        plan=sweep.plan,
        results=f"{RUN}/results.csv",
    output:
        f"{RUN}/accepted.txt",
    log:
        f"{RUN}/logs/accept_results.log",
    localrule: True
    conda:
        sweep.active_env
    params:
        run=sweep.root,
        lost_too=sweep.accept_lost,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" accept_results {params.run:q} {params.lost_too} >&2 2> {log:q}'


rule diff_baseline:
    input:
        results=f"{RUN}/results.csv",
        baseline=sweep.baseline,
    output:
        diff=f"{RUN}/diff.csv",
        markdown=f"{RUN}/diff.md",
        junit=f"{RUN}/junit.xml",
        verdict=f"{RUN}/verdict.json",
        comparison=[f"{RUN}/compare.csv"] * sweep.compares,
    log:
        f"{RUN}/logs/diff_baseline.log",
    localrule: True
    conda:
        sweep.active_env
    params:
        run=sweep.root,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" diff_baseline {params.run:q} 2> {log:q}'
