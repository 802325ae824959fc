# Three plots are always drawn, and the others where the run has their figures.
rule plot_results:
    input:
        plan=f"{RUN}/plan.json",
        results=f"{RUN}/results.csv",
        diff=f"{RUN}/diff.csv",
    output:
        touch(f"{TASKS}/plots.done"),
        [
            report(update(directory(folder)), "caption.rst", "Plots", patterns=["{plot}.png"])
            for folder in sweep.plots_folder
        ],
        expand(
            f"{RUN}/plots/{{plot}}.{{kind}}",
            plot=["speedup", "compile_time", "memory"] if sweep.draws else [],
            kind=["png", "svg"],
        ),
    log:
        f"{RUN}/logs/plot_results.log",
    localrule: True
    conda:
        sweep.no_conda
    params:
        run=sweep.run_path,
        captions=CAPTIONS,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" plot_results {params.run:q} 2> {log:q}'


rule write_page:
    input:
        plan=f"{RUN}/plan.json",
        aggregate=f"{TASKS}/aggregate.jsonl",
        judged=f"{TASKS}/judged.json",
        plots=f"{TASKS}/plots.done",
    output:
        page=f"{RUN}/report.html",
        deploy=f"{RUN}/deploy.csv",
    log:
        f"{RUN}/logs/write_page.log",
    localrule: True
    conda:
        sweep.no_conda
    params:
        run=sweep.run_path,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" write_page {params.run:q} 2> {log:q}'
