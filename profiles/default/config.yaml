# Snakemake reads this by itself, and it beats --profile: keep cores and resources out of it.
keep-going: true
scheduler: greedy
# The records say what is done, and a lock on the run's folder keeps two sweeps apart.
# Snakemake's own lock and metadata would stop the same command from going on after kill -9.
nolock: true
ignore-incomplete: true
drop-metadata: true
rerun-triggers: [mtime]
