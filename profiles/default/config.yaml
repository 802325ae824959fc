# Snakemake reads this by itself, and it beats --profile: keep cores and resources out of it.
keep-going: true
scheduler: greedy
scheduler-subsample: 500 # each pass weighs so many jobs, on the cores that cells are timed on
# A record is written whole or not at all, each call works out from the records what is done, and the run's
# folder has a lock. Snakemake's own lock and metadata would add nothing, and stop the same command after kill -9.
nolock: true
ignore-incomplete: true
drop-metadata: true
rerun-triggers: [mtime]
