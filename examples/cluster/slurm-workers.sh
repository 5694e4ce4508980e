#!/bin/sh
# Workers for SLURM; this has not been run on a real cluster. Set up TLS as in tls.yaml, start
# `dask scheduler --protocol tls --host HEAD` beside compiler-opt, and submit this with sbatch.
# A pre-empted worker costs only the compiles that it had in hand.
#SBATCH --array=1-16 --cpus-per-task=32 --mem-per-cpu=1G --requeue
export XDG_CACHE_HOME="${TMPDIR:-/tmp}/cache-$USER"   # a local disk
exec dask worker tls://HEAD:8786 --protocol tls --nthreads "$SLURM_CPUS_PER_TASK" \
    --name "$(hostname)-$SLURM_JOB_ID" --death-timeout 120 --no-dashboard
