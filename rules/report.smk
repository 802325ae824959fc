# Three plots are always drawn, and the others where the run has their figures.
rule plot_results:
    input:
        plan=sweep.plan,
        results=f"{RUN}/results.csv",
        diff=f"{RUN}/diff.csv",
    output:
        f"{RUN}/.plotted",
        [
            report(update(directory(folder)), "caption.rst", "Plots", patterns=["{plot}.png"])
            for folder in sweep.plots_folder()
        ],
        expand(
            f"{RUN}/plots/{{plot}}.{{kind}}",
            plot=["speedup", "compile_time", "memory"] * sweep.draws,
            kind=["png", "svg"],
        ),
    log:
        f"{RUN}/logs/plot_results.log",
    localrule: True
    conda:
        sweep.active_env
    params:
        run=sweep.root,
        captions=CAPTIONS,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" plot_results {params.run:q} 2> {log:q}'


rule write_page:
    input:
        plan=sweep.plan,
        diff=f"{RUN}/diff.csv",
        plots=f"{RUN}/.plotted",
    output:
        page=f"{RUN}/report.html",
        deploy=f"{RUN}/deploy.csv",
    log:
        f"{RUN}/logs/write_page.log",
    localrule: True
    conda:
        sweep.active_env
    params:
        run=sweep.root,
    shell:
        'exec "$BENCHGRID_PYTHON" "$BENCHGRID_JOB" write_page {params.run:q} 2> {log:q}'
